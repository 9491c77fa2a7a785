package plan

import (
	"cmp"
	"time"
)

// Policy adds to the safety rules, none of which it can turn off. The zero value
// is the default.
type Policy struct {
	// MinVoters is the fewest voters that may remain. Like the next two rules it
	// does not keep a member that is down, since that blocks its replacement.
	MinVoters int `json:"minVoters,omitempty"`
	// ReplaceFirst is the number of healthy voters that must remain. A removal
	// waits until enough replacements vote.
	ReplaceFirst int `json:"replaceFirst,omitempty"`
	// AllHealthy keeps a healthy voter while any other voter is not healthy.
	AllHealthy bool `json:"allHealthy,omitempty"`

	// AllowBlindTwoToOne lets [NodesOnly] evidence take a cluster from two voters
	// to one, although it cannot move leadership or see a frozen survivor.
	AllowBlindTwoToOne bool `json:"allowBlindTwoToOne,omitempty"`
	// AllowEndpointHost lets the host go that the [ClusterEndpoint] points at, for a
	// caller that moves the address itself. It also lets a host go although the name of
	// an endpoint does not resolve, and so might lead to it.
	AllowEndpointHost bool `json:"allowEndpointHost,omitempty"`
	// AllowOutage lets a host be suspended although the cluster cannot work without it: it has
	// only one or two voters, or the host has no member and runs the only API server. It bears on no removal.
	AllowOutage bool `json:"allowOutage,omitempty"`

	// WaitDeadline is how long a removal waits without progress before it is
	// Blocked. The default is 10 minutes.
	WaitDeadline time.Duration `json:"waitDeadline,omitempty"`
	// RequestDeadline is how long the distro's controller has to act on an annotation before the
	// member is removed by ID. The default is 10 seconds.
	RequestDeadline time.Duration `json:"requestDeadline,omitempty"`
	// Grace is how long a member must be seen dead and with no host before the sweep
	// removes it. The default is 5 minutes; a kubeadm join gives up after 2.
	Grace time.Duration `json:"grace,omitempty"`
}

// WithDefaults returns the policy with its zero durations filled in.
func (p Policy) WithDefaults() Policy {
	p.WaitDeadline = cmp.Or(p.WaitDeadline, 10*time.Minute)
	p.RequestDeadline = cmp.Or(p.RequestDeadline, 10*time.Second)
	p.Grace = cmp.Or(p.Grace, 5*time.Minute)
	return p
}
