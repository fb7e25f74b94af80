# Runs its arguments, and writes to stdout a tar stream of what they changed, with a list of what they removed.
# There are no pipes here: a pipe would hide the failure of its first program, and the layer would be empty.
set -eu
exec 3>&1 1>&2
work=/.imgforge/changes
mkdir -p $work
lacks() {
    echo "imgforge finds a step's changes with GNU find, sort, comm and tar, and $1 does not work $2."
    echo "Use a base that has findutils, coreutils and tar, and let no step remove them."
    exit 1
}
list() {
    file=$1 when=$2
    shift 2
    find / -ignore_readdir_race \( -path /proc -o -path /sys -o -path /dev -o -path /tmp -o -path /.imgforge \
        -o -path /etc/hosts -o -path /etc/hostname -o -path /etc/resolv.conf \) -prune -o "$@" -printf '%P\0' \
        >$work/unsorted || lacks find "$when"
    LC_ALL=C sort -z $work/unsorted >"$file" || lacks sort "$when"
}
list $work/before "in this image" -true
: >$work/start
# The clock that stamps files moves in ticks, and the next must have begun.
sleep 0.02
"$@" 3>&-
list $work/after "after this step" -true
LC_ALL=C comm -z -23 $work/before $work/after >$work/removed || lacks comm "in this image"
list $work/changed "after this step" -cnewer $work/start ! -path /
tar --create --numeric-owner --directory=/ --no-recursion --null --files-from=$work/changed ${work#/}/removed >&3 ||
    lacks tar "in this image"
