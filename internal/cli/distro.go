package cli

import (
	"cmp"
	"slices"

	"github.com/offramp/offramp"
	"github.com/offramp/offramp/internal/distro"
	"github.com/offramp/offramp/membership"
)

// adapterNamed returns nil if no distro has that name.
func adapterNamed(name string) membership.Adapter {
	for _, adapter := range offramp.Adapters() {
		if adapter.Name() == name {
			return adapter
		}
	}
	return nil
}

// distroNames lists the distros for a person: the most general, which is detected last, comes first.
func distroNames(name func(membership.Adapter) string) []string {
	all := offramp.Adapters()
	var names []string
	for _, adapter := range slices.Concat(all[len(all)-1:], all[:len(all)-1]) {
		names = append(names, name(adapter))
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func title(adapter membership.Adapter) string {
	return cmp.Or(distro.LayoutOf(adapter).Title, adapter.Name())
}

// annotatingDistros names those that have a removal annotation.
func annotatingDistros(conjunction string) string {
	return series(conjunction, distroNames(func(adapter membership.Adapter) string {
		if !adapter.Traits().RemovalByRequest {
			return ""
		}
		return title(adapter)
	}))
}

// candidates are the distros that this host may be of.
func (c *connection) candidates() []membership.Adapter {
	if named := adapterNamed(c.distro.value); named != nil {
		return []membership.Adapter{named}
	}
	return offramp.Adapters()
}

// detect picks the adapter for saved Nodes. --distro wins unless they show another.
func (c *connection) detect(objects membership.Objects) (membership.Adapter, error) {
	named := adapterNamed(c.distro.value)
	if named == nil {
		return distro.Detect(objects, offramp.Adapters())
	}
	shown, err := distro.Detect(objects, slices.Insert(offramp.Adapters(), 0, named))
	if len(objects.Nodes) > 0 && err == nil && shown.Name() != named.Name() {
		return nil, usagef("--distro says %s, but these Nodes are those of %s", named.Name(), shown.Name())
	}
	return named, nil
}
