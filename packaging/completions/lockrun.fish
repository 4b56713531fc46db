# fish completion for lockrun

set -g _lockrun_commands

# Succeeds if the line's verbs name this command, and no -- has ended its options.
function _lockrun_at -a wanted
    set -l found lockrun
    for word in (commandline -opc)[2..]
        test "$word" = --; and return 1
        contains -- "$found $word" $_lockrun_commands; and set found "$found $word"
    end
    test "$found" = "$wanted"
end

function _lockrun_row -a command word value description
    set -l rule -c lockrun -n "_lockrun_at '$command'" -d "$description"
    switch $word
        case '--*'
            set -a rule -l (string sub -s 3 -- $word)
        case '-*'
            set -a rule -s (string sub -s 2 -- $word)
        case ''
            contains -- $value NAME ID; or return
        case '*'
            set -a _lockrun_commands "$command $word"
            set -a rule -f -a $word
    end
    switch $value
        case '*|*'
            set -a rule -x -a (string replace -a '|' ' ' -- $value)
        case NAME
            set -a rule -f -a '(lockrun box ls --quiet 2>/dev/null)'
        case ID
            set -a rule -f -a '(lockrun list --quiet 2>/dev/null)'
        case 'PATH*' 'DIR*' FILE
            set -a rule -r -F
        case ''
        case '*'
            set -a rule -x
    end
    complete $rule
end
# @ROWS@

function _lockrun_sandboxed_command
    set -l words (commandline -opc)
    set -e words[1..(contains -i -- -- $words)]
    complete -C (string join ' ' -- (string escape -- $words) (commandline -ct))
end
complete -c lockrun -n 'contains -- -- (commandline -opc)' -f -a '(_lockrun_sandboxed_command)'
