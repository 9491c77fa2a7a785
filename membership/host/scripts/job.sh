# Has systemd run $script, and passes on what that prints.
if ! [ -d /run/systemd/system ]; then
	echo "the host does not run systemd"
	exit 1
fi
mkdir -p /run/offramp-host
job=$(mktemp -d /run/offramp-host/XXXXXXXX)
printf '%s\n' "$script" >"$job/script"
printf '%s\n' "$1" >"$job/dir"
# Each side opens the pipe for reading and writing, so neither depends on the other being there.
mkfifo "$job/output"
exec 3<>"$job/output"
# shellcheck disable=SC2016
printf '%s\n' '
exec 1<>"$1/output" 2>&1
IFS= read -r dir <"$1/dir"
LC_ALL=C dir=$dir timeout 100 /bin/sh -eu "$1/script"
printf "\nofframp: exit %s\n" "$?"
rm -rf "$1"' >"$job/run"
if ! systemd-run --quiet --no-block --unit="offramp-${job##*/}" /bin/sh "$job/run" "$job"; then
	rm -rf "$job"
	exit 1
fi
while IFS= read -r line <&3; do
	printf '%s\n' "$line"
	case $line in "offramp: exit "*) break ;; esac
done
