package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// UnknownHostError says that no host, member or recorded removal has the requested
// name. A mistyped name must never look like a finished removal.
type UnknownHostError struct {
	Name string
	// Nearest holds up to three known names, the most alike first.
	Nearest []string
}

func (e *UnknownHostError) Error() string {
	text := fmt.Sprintf("no Node, Machine or etcd member is named %q", e.Name)
	if len(e.Nearest) > 0 {
		text += "; the nearest names are " + strings.Join(e.Nearest, ", ")
	}
	return text
}

func (v *view) unknownHost(name string) error {
	type candidate struct {
		name     string
		distance int
	}
	var candidates []candidate
	add := func(known string) { candidates = append(candidates, candidate{known, editDistance(name, known)}) }
	for i := range v.Hosts {
		add(v.Hosts[i].Name)
	}
	for s := range v.all() {
		if s.unclaimed() && s.Name != "" {
			add(s.Name)
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.distance, b.distance), cmp.Compare(a.name, b.name))
	})
	err := &UnknownHostError{Name: name}
	for _, c := range candidates[:min(len(candidates), 3)] {
		err.Nearest = append(err.Nearest, c.name)
	}
	return err
}

// editDistance is Levenshtein's, over no more than the length of a Kubernetes name.
func editDistance(a, b string) int {
	const longest = 253
	a, b = strings.ToLower(a[:min(len(a), longest)]), strings.ToLower(b[:min(len(b), longest)])
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
