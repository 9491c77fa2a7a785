# One compound command, so that the shell has read all of it before any runs, and what
# follows on its input is only ever data.
{
	export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C
	umask 077
	say() { printf '\nofframp: %s\n' "$*"; }
	say host "$(id -u) $(cat /proc/sys/kernel/random/boot_id) $(cat /etc/machine-id 2>/dev/null)"

	# The arguments come only if that was the right host.
	read -r count || exit
	set --
	while [ "$#" -lt "$count" ]; do
		IFS= read -r argument || exit
		set -- "$@" "$argument"
	done
	(
		set -eu
		BODY
	) </dev/null
	say exit "$?"
	exit
} 2>&1
