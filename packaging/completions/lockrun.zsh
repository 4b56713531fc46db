#compdef lockrun

local -a rows verbs options
local -A values
_lockrun_row() {
	rows+=("$1" "$2" "$4")
	values+=("$1 $2" "$3")
}
# @ROWS@

local command=lockrun value='' word owner description
integer i operands=0
for ((i = 2; i < CURRENT; i++)); do
	word=$words[i]
	if [[ $word == -- ]]; then
		shift $i words
		((CURRENT -= i))
		_normal
		return
	elif [[ -n $value ]]; then
		value=
	elif [[ $word == -* ]]; then
		value=${values[$command $word]}
	elif ((${+values[$command $word]})); then
		command+=" $word"
	else
		((++operands))
	fi
done

if [[ -z $value ]] && compset -P 1 '--*='; then
	value=${values[$command ${IPREFIX%=}]}
elif [[ -z $value ]]; then
	for owner word description in "${rows[@]}"; do
		[[ $owner == "$command" ]] || continue
		case $word in
		-*) options+=("$word:$description") ;;
		?*) verbs+=("$word:$description") ;;
		esac
	done
	if [[ $PREFIX == -* ]]; then
		_describe option options
		return
	elif (($#verbs)); then
		_describe command verbs
		return
	fi
	word="$command "
	((operands)) || value=${values[$word]}
fi

case $value in
*\|*) compadd -- ${(s:|:)value} ;;
NAME) compadd -- ${(f)"$($words[1] box ls --quiet 2>/dev/null)"} ;;
ID) compadd -- ${(f)"$($words[1] list --quiet 2>/dev/null)"} ;;
DIR*) _files -/ ;;
'' | PATH* | FILE | SRC) _files ;;
*) _message -- "$value" ;;
esac
