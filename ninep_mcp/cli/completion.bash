# Completion of mcpfs for bash: commands, servers, tools and argument names.
_mcpfs() {
	local words=() found=() each quoted line=${COMP_LINE:0:COMP_POINT}
	# Split afresh, because bash also breaks words at "@", "=" and ":". It replaces only what follows the last of those.
	read -a words <<<"$line"
	[[ $line == *[^\\][[:space:]] ]] && words+=('')
	local word=${words[${#words[@]} - 1]} typed
	read typed <<<"$2"
	mapfile -t found < <(command mcpfs complete "${words[@]:1}" 2>/dev/null)
	COMPREPLY=()
	for each in "${found[@]}"; do
		# A name is a server's text, so it is quoted and never expanded.
		printf -v quoted %q "${each:${#word}-${#typed}}"
		COMPREPLY+=("$quoted")
		[[ $each == *[/=] ]] && compopt -o nospace 2>/dev/null
	done
	return 0
}
complete -o default -F _mcpfs mcpfs
