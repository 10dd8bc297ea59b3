# Sourced by the other scripts: make_environment NAME [EXTRAS] sets $root, and $venv to a virtual environment
# in which this checkout is installed. It is remade when the dependencies change, and needs no root.

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)

fail() {
	echo "$0: $*" >&2
	exit 1
}

find_python() {
	for python in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11 python; do
		"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
		[ -z "${PYTHON:-}" ] || break
	done
	fail "Python 3.11 or later is needed; set PYTHON to name one"
}

install_into() {
	# Debian ships venv without pip, so an installer from outside the environment will do too.
	if "$python" -m venv --clear "$venv" >/dev/null 2>&1; then
		"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$1"
	elif ! "$python" -m venv --clear --without-pip "$venv"; then
		return 1
	elif "$python" -m pip --version >/dev/null 2>&1; then
		"$python" -m pip --python "$venv/bin/python" install --quiet --editable "$1"
	elif command -v uv >/dev/null; then
		uv pip install --quiet --python "$venv/bin/python" --editable "$1"
	else
		fail "$python has neither ensurepip nor pip; install python3-venv, or uv"
	fi
}

make_environment() {
	venv=$root/.venv/$1
	wanted=$({ echo "$root ${PYTHON:-}" && cat "$root/setup.cfg" "$root/pyproject.toml"; } | cksum)
	[ -x "$venv/bin/python" ] && [ "$(cat "$venv/made-for" 2>/dev/null)" = "$wanted" ] && return
	find_python
	echo "$0: setting up $venv" >&2
	install_into "$root${2:-}" </dev/null >&2 || fail "could not install into $venv"
	echo "$wanted" >"$venv/made-for"
}
