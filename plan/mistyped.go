package plan

import (
	"fmt"
	"strings"

	"github.com/offramp/offramp/internal/words"
)

// UnknownHostError says that no host, member or recorded removal has the requested
// name. A mistyped name must never look like a finished removal.
type UnknownHostError struct {
	Name string
	// Nearest has up to three known names, the most alike first.
	Nearest []string
}

func (e *UnknownHostError) Error() string {
	text := fmt.Sprintf("no Node, Machine or etcd member is named %q", e.Name)
	if len(e.Nearest) > 0 {
		text += "; the nearest names are " + strings.Join(e.Nearest, ", ")
	}
	return text
}

// mistyped reports whether nothing bears the requested name, although we could have seen it.
// Files may show etcd's members alone, and then those are all the names that there are.
func (r *removal) mistyped() bool {
	found := r.host != nil || r.seat != nil || r.op.begun()
	namesKnown := r.HostsKnown || r.gapsExpected && len(r.seats) > 0
	return r.req.Host != "" && !found && namesKnown && r.Unobserved == ""
}

func (v *view) unknownHost(name string) error {
	var known []string
	for i := range v.Hosts {
		known = append(known, v.Hosts[i].Name)
	}
	for s := range v.all() {
		if s.hostless() && s.Name != "" {
			known = append(known, s.Name)
		}
	}
	return &UnknownHostError{Name: name, Nearest: words.Nearest(name, known)}
}
