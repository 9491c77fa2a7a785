// Package hostscript is the shell that the built-in adapters run on their hosts. Each gives
// it the few names that differ.
package hostscript

import (
	"cmp"
	_ "embed"
	"fmt"

	"github.com/offramp/offramp/membership/host"
	"github.com/offramp/offramp/plan"
)

var (
	//go:embed processes.sh
	processes string
	//go:embed guard.sh
	guard string
	//go:embed steps.sh
	steps string
)

// Distro is how a distro runs its control plane. The fields become shell, so they must be
// constants. They may use $dir, which is given apart.
type Distro struct {
	// Manifests is the folder of its static pods, if it has any.
	Manifests string
	// Services are patterns for the systemd units that run the kubelet, with spaces between them.
	Services string
	// Rejoins says that those units would add a member again if they restarted.
	Rejoins bool
	// Tombstone is a file that the distro writes when it learns that its member has been removed.
	Tombstone string
}

// Script returns the script for a step, unless the distro has no such step.
func (d Distro) Script(step plan.Step, dir string) (host.Script, bool) {
	action := map[plan.StepKind]struct {
		function string
		offered  bool
	}{
		plan.CheckHost:       {"check_host", true},
		plan.HoldService:     {"hold_service", d.Rejoins},
		plan.StopControllers: {"stop_controllers", d.Manifests != ""},
		plan.StopAPIServer:   {"stop_api_server", d.Manifests != ""},
		plan.KeepStopped:     {"keep_stopped", true},
		plan.StopServices:    {"stop_services", true},
		plan.RestoreHost:     {"restore_host", true},
	}[step.Kind]
	if !action.offered {
		return host.Script{}, false
	}
	// The guard is a copy of the script, which is run with an argument and without $dir.
	text := fmt.Sprintf(`state=/var/lib/offramp
dir=${dir:-$(cat "$state/dir")}
manifests="%s"
services='%s'
rejoins=%t
tombstone="%s"
hold_centiseconds=%d
stops_itself=%t
%s%s%s
if [ "${1-}" = guard ]; then guard; else lock; %s; fi
`, d.Manifests, d.Services, d.Rejoins, d.Tombstone, cmp.Or(step.Lasts, plan.HoldTime).Milliseconds()/10, step.StopsItself, processes, guard, steps, action.function)
	return host.Script{Text: text, Dir: dir}, true
}
