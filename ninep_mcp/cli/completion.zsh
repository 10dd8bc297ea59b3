#compdef mcpfs
# Completion of mcpfs for zsh: commands, servers, tools and argument names.
_mcpfs() {
	local -a found
	found=(${(f)"$(command mcpfs complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)"})
	if (( ! $#found )); then
		compset -P '*@='
		_files
		return
	fi
	compadd -S '' -- ${(M)found:#*[/=]}
	compadd -- ${found:#*[/=]}
}
if [[ $funcstack[1] == _mcpfs ]]; then _mcpfs "$@"; else compdef _mcpfs mcpfs; fi
