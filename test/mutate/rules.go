package main

import (
	"maps"
	"path"
	"slices"
)

// An edit names a rule, quotes it, and gives what stands there without it.
type edit struct{ name, text, replacement string }

const (
	// A failed property test must not save its case in the checkout.
	planner suite = "./plan -rapid.nofailfile -rapid.shrinktime=0"
	remover suite = "./membership -skip RealEtcd|README|TestAPI(Redials|Verifies)"
	api     suite = "./membership -run TestAPI(Redials|Verifies)"
	proof   suite = "./test/proof"
	history suite = "./membership/membershiptest -run Histories"
)

// witnesses are the tests that can notice a change in each directory, or file.
var witnesses = map[string][]suite{
	"plan":                 {planner, proof, remover, history},
	"membership":           {remover, proof, history},
	"membership/redial.go": {api},
	"membership/steps.go":  {proof, remover},
	"membership/store.go":  {proof},
	"membership/etcd":      {"./membership/etcd", proof},
	"internal/kube":        {api},
	"internal/k3sfamily":   {"./internal/k3sfamily", proof},
	"adapters/kubeadm":     {"./adapters/kubeadm"},
	"drain":                {"./drain", proof},
}

func allRules() (rules []rule) {
	for _, table := range []map[string][]edit{planRules, membershipRules, observeRules, otherRules} {
		for _, file := range slices.Sorted(maps.Keys(table)) {
			suites, own := witnesses[file]
			if !own {
				suites = witnesses[path.Dir(file)]
			}
			for _, e := range table[file] {
				rules = append(rules, rule{file, e.name, e.text, e.replacement, suites})
			}
		}
	}
	return rules
}
