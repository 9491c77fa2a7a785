
say() { printf '\nofframp: %s\n' "$*"; }

fail() {
	echo "$*" >&2
	exit 1
}

uptime_centiseconds() {
	read -r up _ </proc/uptime
	echo "${up%.*}${up#*.}"
}

# within CENTISECONDS COMMAND... repeats the command until it succeeds, or the time is up.
within() {
	limit=$(($(uptime_centiseconds) + $1))
	shift
	until "$@"; do
		[ "$(uptime_centiseconds)" -lt "$limit" ] || return 1
		sleep 0.05
	done
}

# pids PROGRAM lists its processes in the host's own network. A control plane that
# runs here as somebody's workload has a network of its own, and is left alone.
pids() {
	# shellcheck disable=SC2013 # The paths have no spaces.
	for comm in $(grep -lsxF -- "$(printf %.15s "$1")" /proc/[0-9]*/comm); do
		proc=${comm%/comm}
		program=$(tr '\0' '\n' 2>/dev/null <"$proc/cmdline" | head -n 1)
		if [ "${program##*/}" = "$1" ] && [ "$(readlink "$proc/ns/net")" = "$(readlink /proc/1/ns/net)" ]; then
			echo "${proc#/proc/}"
		fi
	done
}

# exited PID... succeeds once the kernel has none of them.
exited() {
	for pid; do
		[ ! -d "/proc/$pid" ] || return 1
	done
}

# end CENTISECONDS PID... gives processes that are stopping that long, and then kills them.
end() {
	grace=$1
	shift
	within "$grace" exited "$@" && return
	kill -KILL "$@" 2>/dev/null || true
	within 1000 exited "$@" || fail "processes $* would not end"
}

# deaf PID... succeeds once none of them listens on a TCP port.
deaf() {
	listeners=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | awk '$4 == "0A" { print "socket:[" $10 "]" }')
	for pid; do
		# shellcheck disable=SC2010 # Only ls shows where every link leads, in one process.
		if [ -n "$listeners" ] && ls -l "/proc/$pid/fd" 2>/dev/null | grep -qF "$listeners"; then
			return 1
		fi
	done
}

# containers lists the processes of Kubernetes pods: by cgroup, and as children of containerd's shims.
containers() {
	{
		grep -qs kubepods /proc/1/cgroup || grep -ls kubepods /proc/[0-9]*/cgroup || true
		for shim in $(pids containerd-shim-runc-v2); do
			if tr '\0' '\n' 2>/dev/null <"/proc/$shim/cmdline" | grep -qxF k8s.io; then
				grep -ls "^PPid:[[:space:]]*$shim\$" /proc/[0-9]*/status || true
			fi
		done
	} | cut -d / -f 3 | sort -u
}
