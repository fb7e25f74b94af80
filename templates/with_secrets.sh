# Runs a step of a Dockerfile with the secrets that the builder has mounted, and fails if it has written one to a file.
# The arguments are the secrets' names, `--`, and the command.
names=
while [ "$1" != -- ]; do
    [ -s "/run/secrets/$1" ] || { echo "$1 is empty"; exit 1; }
    export "$1=$(cat "/run/secrets/$1")"
    names="$names $1"
    shift
done
shift
since=$(($(date +%s) - 1))
"$@"
for name in $names; do
    longest=
    while read -r line || [ -n "$line" ]; do
        [ ${#line} -le ${#longest} ] || longest=$line
    done <"/run/secrets/$name"
    found=$(find / -xdev -path /run/secrets -prune -o -type f -newerct "@$since" -exec grep -lF -e "$longest" {} + || true)
    [ -z "$found" ] || { echo "this step has written the secret $name to a file"; exit 1; }
done
