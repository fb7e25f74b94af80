# Runs its arguments, and writes to stdout a tar stream of what they changed, with a list of what they removed.
set -eu
exec 3>&1 1>&2
work=/.imgforge/changes
mkdir -p $work

list() {
    find / \( -path /proc -o -path /sys -o -path /dev -o -path /tmp -o -path /.imgforge \
        -o -path /etc/hosts -o -path /etc/hostname -o -path /etc/resolv.conf \) -prune -o "$@" -printf '%P\0' |
        LC_ALL=C sort -z
}

list -true >$work/before
: >$work/start
# The clock that stamps files moves in ticks, and the next must have begun.
sleep 0.02
"$@" 3>&-
list -true >$work/after
LC_ALL=C comm -z -23 $work/before $work/after >$work/removed
list -cnewer $work/start ! -path / >$work/changed
tar --create --directory=/ --no-recursion --hard-dereference --null --files-from=$work/changed ${work#/}/removed >&3
