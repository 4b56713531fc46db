# bash completion for lockrun
# shellcheck shell=bash

declare -gA _lockrun_words=() _lockrun_values=()
_lockrun_row() {
	_lockrun_words[$1]+=" $2"
	_lockrun_values[$1 $2]=$3
}
# @ROWS@

# Offers those lines of stdin that begin with the word. compgen -W would expand them.
_lockrun_offer() {
	local line
	while IFS= read -r line; do
		[[ $line != "$1"* ]] || COMPREPLY+=("$line")
	done
}

_lockrun_value() {
	case $1 in
	*\|*) tr '|' '\n' <<<"$1" ;;
	NAME) "${COMP_WORDS[0]}" box ls --quiet ;;
	ID) "${COMP_WORDS[0]}" list --quiet ;;
	esac 2>/dev/null
}

_lockrun() {
	local command=lockrun current=${COMP_WORDS[COMP_CWORD]#=} value='' operands=0 i word
	COMPREPLY=()
	for ((i = 1; i < COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		if [[ $word == -- ]]; then
			((i + 1 < COMP_CWORD)) || _lockrun_offer "$current" < <(compgen -c -- "$current")
			return
		elif [[ $word == = ]]; then
			continue # bash splits --name=value in three
		elif [[ $value ]]; then
			value=
		elif [[ $word == -* ]]; then
			value=${_lockrun_values[$command $word]-}
		elif [[ ${_lockrun_words[$command]-}' ' == *" $word "* ]]; then
			command+=" $word"
		else
			((++operands))
		fi
	done
	if [[ -z $value ]]; then
		for word in ${_lockrun_words[$command]-}; do
			[[ $word != "$current"* || $word == -* && $current != -* ]] || COMPREPLY+=("$word")
		done
		[[ $current == -* ]] || ((operands)) || value=${_lockrun_values[$command ]-}
	fi
	_lockrun_offer "$current" < <(_lockrun_value "$value")
}

complete -o default -F _lockrun lockrun
