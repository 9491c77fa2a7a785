
# Each step can be run twice. One that may cut the connection to offramp first says "stopping".
# shellcheck disable=SC2046,SC2086 # Lists of process IDs and units are split on purpose.

controllers='kube-controller-manager kube-scheduler'
kube_vip='image"?:.*kube-vip'

component() { printf 'component"?: *"?%s("|,|[[:space:]]|$)' "$1"; }

# units lists the distro's systemd units.
units() {
	(set -f && systemctl list-unit-files --no-legend --type=service $services) | awk '{ print $1 }'
}

check_host() {
	[ -n "$(units)" ] || fail "it has no systemd unit named $services"
	if [ -n "$manifests" ] && [ -n "$(pids kube-apiserver)" ]; then
		grep -qsE "$(component kube-apiserver)" "$manifests"/* "$manifests"/.offramp-* ||
			fail "its API server has no manifest in $manifests"
	fi
}

hold_service() {
	check_host
	arm
	for unit in $(units); do
		# One that somebody has stopped must not be started when the hold is undone.
		case $(systemctl is-active "$unit") in active | activating)
			mkdir -p "/run/systemd/system/$unit.d"
			printf '[Service]\nRestart=no\n' >"/run/systemd/system/$unit.d/$held"
			;;
		esac
	done
	systemctl daemon-reload
	for unit in $(held_units); do
		[ "$(systemctl show --property=Restart "$unit")" = Restart=no ] || fail "$unit would still restart"
	done
	arm
}

# The kubelet does the stopping, so that it restarts nothing. If it misses the change, it looks again in 20 seconds.
stop_controllers() {
	check_host
	arm
	running=
	for name in $controllers; do
		found=$(pids "$name")
		running="$running ${found:+$name}"
		victims="${victims-} $found"
	done
	for name in $controllers; do
		hide "$(component "$name")"
	done
	within 3000 exited $victims || fail "the kubelet did not stop$running"
	say hostname "$(uname -n)"
	for name in $running; do
		if [ -z "$(pids "$name")" ]; then
			say exited "$name"
		fi
	done
	arm
}

# kube-vip goes before the API server, through which it gives up its address. The kubelet starts a
# DaemonSet's again at once, so that is kept down for the few seconds in which a standby takes over.
end_kube_vip() {
	victims=$(pids kube-vip)
	if grep -qsE "$kube_vip" "$manifests"/*; then
		hide "$kube_vip"
	elif [ -n "$victims" ]; then
		within 300 signal_kube_vip || true
	fi
	within 3000 exited $victims
}

# signal_kube_vip signals each process once, and fails, so that it can be repeated.
signal_kube_vip() {
	for pid in $(pids kube-vip); do
		case " ${signalled-} " in *" $pid "*) continue ;; esac
		signalled="${signalled-} $pid"
		kill "$pid" 2>/dev/null || true
	done
	return 1
}

# end_api_server CENTISECONDS waits that long for it to stop listening and tell its clients to move. It would
# then wait for their watches to end, so it is killed. It gets no signal but the kubelet's, as a second ends it at once.
end_api_server() {
	victims=$(pids kube-apiserver)
	hide "$(component kube-apiserver)"
	within "$1" deaf $victims || return
	say deaf
	end 100 $victims
}

stop_api_server() {
	check_host
	arm
	say stopping
	end_kube_vip || fail "kube-vip did not stop"
	end_api_server 6000 || fail "the kubelet did not stop the API server"
	arm
}

# end_static_pods is for good. An API server may still be there if it outlives the member, and is then given
# the delay that it asks for. Or it was never stopped, or has been put back, and is hung.
end_static_pods() {
	[ -n "$manifests" ] || return 0
	patience=300
	if grep -qs -e --shutdown-delay-duration "$manifests"/*; then
		patience=6000
	fi
	for name in $controllers; do
		hide "$(component "$name")"
	done
	end_kube_vip || true
	end_api_server $patience || end 0 $victims
}

stopping() {
	say stopping
	sleep 0.2 # The word may have to travel through what is about to stop.
}

keep_stopped() {
	stopping
	end_static_pods
	if $rejoins; then
		systemctl stop $(units)
		signal_kube_vip || true # It would outlive the service, and keep the address.
	fi
	disarm
}

# Stopping the distro leaves its containers running, so they are ended too.
stop_services() {
	all=$(units)
	[ -n "$all" ] || fail "it has no systemd unit named $services"
	systemctl disable --quiet $all
	for unit in $all; do
		case $(systemctl is-enabled "$unit") in enabled*) fail "$unit is still enabled" ;; esac
	done
	stopping
	end_static_pods
	systemctl stop $all
	victims=$(containers)
	kill $victims 2>/dev/null || true
	end 1000 $victims $(containers)
	for unit in $all; do
		case $(systemctl is-active "$unit") in inactive | failed) ;; *) fail "$unit has not stopped" ;; esac
	done
	disarm
}

# Without a guard there is nothing to undo, or the host has seen its member go.
restore_host() {
	[ ! -d "$state" ] || put_back
}
