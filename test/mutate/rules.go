package main

import (
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// An edit names a rule, quotes it, and gives what stands there without it.
type edit struct{ name, text, replacement string }

func drop(name, text string) edit { return edit{name, text, ""} }

// never and always fix the value of a condition. It stays in the source, so that what it uses is still used.
func never(name, condition string) edit {
	return edit{name, condition, "(false && (" + condition + "))"}
}
func always(name, condition string) edit {
	return edit{name, condition, "(true || (" + condition + "))"}
}

// ruleTable is where the planner lists its rules by name.
const ruleTable = "plan/rules.go"

var (
	ruleList  = regexp.MustCompile(`(\w+) += \[\]rule\[[^{]*\{(?:[^{}]|\{[^{}]*\})*\}`)
	namedRule = regexp.MustCompile(`\{"([a-z-]+)", [^{}]*\},?`)
)

// namedRules takes each out of that table, so a new one needs no entry here.
func namedRules(root string) (map[string][]edit, error) {
	source, err := os.ReadFile(filepath.Join(root, ruleTable))
	var edits []edit
	for _, list := range ruleList.FindAllStringSubmatch(string(source), -1) {
		// The whole list is quoted, since a rule may be in several.
		for _, r := range namedRule.FindAllStringSubmatch(list[0], -1) {
			edits = append(edits, edit{r[1] + " in " + list[1], list[0], strings.Replace(list[0], r[0], "", 1)})
		}
	}
	if err == nil && len(edits) == 0 {
		err = errors.New(ruleTable + " names no rule")
	}
	return map[string][]edit{ruleTable: edits}, err
}

const (
	// A failed property test must not save its case in the checkout.
	planner suite = "./plan -rapid.nofailfile -rapid.shrinktime=0"
	remover suite = "./membership -skip RealEtcd|README|TestAPI(Redials|Verifies)"
	api     suite = "./membership -run TestAPI(Redials|Verifies)"
	proof   suite = "./test/proof"
	history suite = "./membership/membershiptest -run Histories|MachinesName"
)

// witnesses are the tests that can notice a change in each directory, or file.
var witnesses = map[string][]suite{
	"plan":                   {planner, proof, remover, history, "./adapters/capi ./adapters/rancher"},
	"membership":             {remover, proof, history},
	"membership/redial.go":   {api},
	"membership/steps.go":    {proof, remover},
	"membership/store.go":    {proof, remover},
	"membership/takeover.go": {"./membership -tags e2e -run TestE2E/.*takes_over"},
	"membership/etcd":        {"./membership/etcd", proof},
	"membership/host":        {"./membership/host -tags e2e"},
	"internal/kube":          {api},
	"internal/k3sfamily":     {"./internal/k3sfamily", proof},
	"adapters/capi":          {"./adapters/capi"},
	"adapters/kubeadm":       {"./adapters/kubeadm"},
	"drain":                  {"./drain", proof},
}

func allRules(root string) (rules []rule, _ error) {
	named, err := namedRules(root)
	for _, table := range []map[string][]edit{named, planRules, membershipRules, observeRules, hostRules, otherRules} {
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
	return rules, err
}
