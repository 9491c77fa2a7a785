
# The guard is a service that undoes our changes, unless the member is seen to have gone. It
# needs nothing from offramp or the cluster, and is enabled, so it outlasts a power cut too.
guard_unit=offramp-guard.service
run=/run/offramp-host
held=offramp-hold.conf

# One script, or the guard, acts at a time.
lock() {
	mkdir -p "$run"
	exec 9>"$run/lock"
	flock 9
}

# arm comes before any change, and again after one, to give offramp the whole hold for its next step.
arm() {
	if ! [ -e "$state/guard" ] || ! [ -e "$run/armed" ]; then
		mkdir -p "$state"
		touch "$state/began"
		printf '%s\n' "$dir" >"$state/dir"
		cp "$0" "$state/guard"
		cat >"/etc/systemd/system/$guard_unit" <<-UNIT
			[Unit]
			Description=Undo what offramp stopped, unless this host's etcd member was removed
			StartLimitIntervalSec=0
			[Service]
			ExecStart=/bin/sh -eu $state/guard guard
			Restart=on-failure
			RestartSec=2
			[Install]
			WantedBy=multi-user.target
		UNIT
		systemctl enable --quiet --no-reload "$guard_unit"
		sync "$state" "$state"/* "/etc/systemd/system/$guard_unit" /etc/systemd/system /etc/systemd/system/multi-user.target.wants
	fi
	echo "$stops_itself" >"$state/stops-itself"
	echo "$hold_centiseconds" >"$run/armed"
	systemctl restart "$guard_unit"
}

disarm() {
	[ -d "$state" ] || return 0
	systemctl disable --quiet --no-reload "$guard_unit" 2>/dev/null || true
	rm -rf "/etc/systemd/system/$guard_unit" "$state" "$run/armed"
	systemctl stop --no-block "$guard_unit" 2>/dev/null || true # Last, since we may be the guard.
}

guard() {
	if [ -e "$run/armed" ]; then # After a restart of the host there is nothing to wait for.
		within "$(cat "$run/armed")" removed || true
	fi
	lock
	put_back
}

# removed succeeds if, since we began, this host's etcd has said that it is no longer a member. The
# quotes keep a key that etcd logs, whose name anybody may have chosen, from passing for that.
removed() {
	[ -e "$state/began" ] || return 1
	if [ -e "$tombstone" ] && [ -n "$(find "$tombstone" -newer "$state/began")" ]; then
		return
	fi
	[ -n "$(find /var/log/pods/kube-system_etcd-*/etcd/ -type f -newer "$state/began" \
		-exec grep -lF '"msg":"server error","error":"the member has been permanently removed' {} + 2>/dev/null)" ]
}

# put_back leaves things stopped if the removal has followed: an API server without its
# member would only hang its clients, and a server that restarted would join again.
put_back() {
	if removed && grep -qs true "$state/stops-itself"; then
		stop_services
	elif removed; then
		keep_stopped
	else
		unhide
		for unit in $(held_units); do
			rm "/run/systemd/system/$unit.d/$held"
			systemctl daemon-reload
			systemctl start --no-block "$unit"
		done
		disarm
	fi
}

# hide PATTERN has the kubelet stop each static pod whose manifest matches, backup copies
# included. It skips names that begin with a dot, and `kubeadm reset` clears those too.
hide() {
	[ -n "$manifests" ] || return 0
	for file in "$manifests"/*; do
		if [ -f "$file" ] && grep -qE -- "$1" "$file"; then
			mv "$file" "$manifests/.offramp-${file##*/}"
		fi
	done
}

# unhide keeps a manifest that somebody has written meanwhile.
unhide() {
	[ -n "$manifests" ] || return 0
	for hidden in "$manifests"/.offramp-*; do
		file=$manifests/${hidden#"$manifests"/.offramp-}
		if [ -e "$file" ]; then
			rm -f "$hidden"
		elif [ -e "$hidden" ]; then
			mv "$hidden" "$file"
		fi
	done
}

# held_units lists those that may not restart. A restart of the host lifts that.
held_units() {
	for file in /run/systemd/system/*.d/"$held"; do
		if [ -e "$file" ]; then
			basename "${file%.d/*}"
		fi
	done
}
