package main

import (
	"strings"
	"testing"

	"github.com/offramp/offramp/membership/membershiptest"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	if err := run(t.Context(), &out, membershiptest.Incidents()); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	for _, want := range []string{"are modelled", "members before", "step: move leadership", "has joined again", "step: add a placeholder", "The remover is killed", "release the distro's finalizers", "members after"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the output lacks %q:\n%s", want, &out)
		}
	}
}

func TestDemoFailsIfAClusterEndsUpWrong(t *testing.T) {
	t.Parallel()
	wrong := membershiptest.Scenario{Name: "nothing happens", Options: membershiptest.Options{Servers: 1}, Members: []string{"cp-2"}}
	var out strings.Builder
	if err := run(t.Context(), &out, []membershiptest.Scenario{wrong}); err == nil || strings.Contains(out.String(), "Every cluster") {
		t.Errorf("got %v and:\n%s", err, &out)
	}
}
