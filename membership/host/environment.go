package host

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Environment describes a host to a user's command, as OFFRAMP_NODE and OFFRAMP_ADDRESS. A kubelet
// chooses its own addresses, so any that ssh could take for an option is passed over.
func Environment(names, addresses []string) []string {
	isIP := func(text string) bool { ip, err := netip.ParseAddr(text); return err == nil && ip.Zone() == "" }
	isName := func(text string) bool { return len(validation.IsDNS1123Subdomain(strings.ToLower(text))) == 0 }
	first := func(valid func(string) bool, texts []string) string {
		if i := slices.IndexFunc(texts, valid); i >= 0 {
			return texts[i]
		}
		return ""
	}
	return []string{
		"OFFRAMP_NODE=" + first(isName, names),
		"OFFRAMP_ADDRESS=" + cmp.Or(first(isIP, addresses), first(isName, addresses)),
	}
}
