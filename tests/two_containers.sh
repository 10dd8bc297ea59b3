# Run as root: two containers, each only busybox and a bind mount of one view, in mount and user namespaces of its own.
set -eu
top=$(mktemp -d -p /tmp)
chmod 755 "$top"
trap 'umount "$top"/*/view; rm -r "$top"' EXIT

prepare() {
	mkdir -p "$top/$1"/{view,root/{bin,mcp,dev}}
	cp "$(command -v busybox)" "$top/$1/root/bin/"
	ln -s busybox "$top/$1/root/bin/sh"
	touch "$top/$1/root/dev/null"
	$MOUNT "$2" "$top/$1/view"
}
inside() {
	echo "uid $2"
	setpriv --reuid "$2" --regid "$2" --clear-groups unshare --user --map-root-user --mount sh -c '
		cd "$1" && mount --bind view root/mcp && mount --bind /dev/null root/dev/null &&
			exec /usr/sbin/chroot root /bin/sh -c "$2"' sh "$top/$1" "
		cd /mcp; echo \$(busybox ls); $3
		busybox find . -type f ! -name run | while read -r file; do cat \"\$file\"; done; echo ====="
}
prepare red "$SOCKET_1"
prepare blue "$SOCKET_2"
ln -s busybox "$top/red/root/bin/cat"
ln -s busybox "$top/blue/root/bin/cat"
export PATH=/bin:/usr/bin

# red uses up its calls, and keeps them up until blue has made all of its own.
inside red 2001 '
	red/echo/run text="red result" >/dev/null
	exec 3<>red/do/.call 4<>red/do/.call; echo "{\"sleep\": 100}" >&3; echo "{\"sleep\": 100}" >&4
	said=$(red/do/run 2>&1); echo "$? $said"; cat red/echo/.result' >"$top/red.out" 2>&1 &
until grep -qs 'red result' "$top/red.out"; do sleep 0.3; kill -0 $! 2>/dev/null || break; done
inside blue 2002 'echo $(for n in 1 2 3 4 5; do blue/echo/run text=$n; done)' >"$top/blue.out" 2>&1 || true
wait
for ctl in "$top"/red/view/red/do/.calls/*/ctl; do echo cancel >"$ctl"; done
cat "$top/red.out" "$top/blue.out"
