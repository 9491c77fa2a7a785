// Command demo plays five incidents against real etcd, and shows how offramp handles each.
//
// It exits non-zero if a cluster ends up wrong.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"github.com/offramp/offramp/internal/testing/realtest"
	"github.com/offramp/offramp/membership"
	"github.com/offramp/offramp/membership/membershiptest"
	"github.com/offramp/offramp/plan"
)

const preamble = `etcd is real: embedded members on loopback, with mutual TLS.
Kubernetes, the kubelets, and the k3s and RKE2 controllers are modelled, and their
clock runs five times as fast as yours. Starting five clusters...
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, membershiptest.Incidents())
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// run plays the incidents side by side, and tells their stories in order.
func run(ctx context.Context, out io.Writer, incidents []membershiptest.Scenario) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	fmt.Fprint(out, preamble)
	stories := make([]bytes.Buffer, len(incidents))
	ends := make([]chan error, len(incidents))
	for i, incident := range incidents {
		ends[i] = make(chan error)
		go func() { ends[i] <- play(ctx, &stories[i], incident) }()
	}
	var failures error
	for i, incident := range incidents {
		err := <-ends[i]
		fmt.Fprintf(out, "\n=== %s\n%s\n%s", incident.Name, incident.Summary, &stories[i])
		failures = errors.Join(failures, err)
	}
	if failures == nil {
		fmt.Fprintln(out, "\nEvery cluster kept its quorum and ended with the right members.")
	}
	return failures
}

func play(ctx context.Context, out io.Writer, incident membershiptest.Scenario) error {
	c, err := realtest.Start(ctx, incident.Options)
	if err != nil {
		return err
	}
	defer c.Close()
	var once sync.Once
	err = incident.PlayOn(ctx, c.Cluster, func(ctx context.Context, r *membership.Remover, act membershiptest.Act) (plan.Plan, error) {
		once.Do(func() { printMembers(out, "before", c) })
		if act.Meanwhile != "" {
			fmt.Fprintf(out, "\n%s\n  joins that etcd refused: %d\n", act.Meanwhile, c.KeptOut(act.Request.Host))
			printMembers(out, "now", c)
		}
		n := &narrator{out: out}
		r.Progress = n.tell
		switch act.Kind {
		case membershiptest.Sweep:
			fmt.Fprintln(out, "\n> sweep")
			p, err := r.Sweep(ctx)
			for _, finding := range p.Findings {
				fmt.Fprintf(out, "  found: %s; %s\n", finding.Message, finding.Remedy)
			}
			return p, err
		case membershiptest.PrepareJoin:
			fmt.Fprintf(out, "\n> may %s join?\n", act.Joiner.Name)
			r.Progress = nil
			p, err := r.PrepareJoin(ctx, act.Joiner)
			n.tell(p)
			return p, err
		}
		fmt.Fprintf(out, "\n> remove %s\n", act.Request.Host)
		p, _, err := r.Plan(ctx, act.Request)
		if err != nil {
			return p, err
		}
		fmt.Fprintf(out, "  plan: %s\n    now:   %s\n    after: %s\n", p, p.Before, p.After)
		for i, step := range p.Steps {
			fmt.Fprintf(out, "    %d. %s\n", i+1, step)
		}
		return r.Run(ctx, act.Request)
	})
	printMembers(out, "after", c)
	// A write is the proof that the cluster is still usable.
	return errors.Join(err, c.Etcd.Put(ctx, "demo", "done"))
}

// narrator prints each step taken, and each wait once.
type narrator struct {
	out  io.Writer
	told []string
}

func (n *narrator) tell(p plan.Plan) {
	line := p.String()
	if step, ready := p.Next(); ready {
		if line = "step: " + step.String(); p.Reason == plan.MemberReturned {
			line += " (" + p.Host + " has joined again)"
		}
	}
	if !slices.Contains(n.told, line) {
		n.told = append(n.told, line)
		fmt.Fprintln(n.out, " ", line)
	}
}

func printMembers(out io.Writer, when string, c *realtest.Cluster) {
	fmt.Fprintf(out, "\nmembers %s:\n", when)
	for _, m := range c.Members() {
		role := string(m.Role)
		if m.ID == c.Leader() {
			role = "leader"
		}
		if m.IsPlaceholder() {
			m.Name = "(placeholder)"
		}
		fmt.Fprintf(out, "  %-16s  %-13s  %-7s  %s\n", m.ID, m.Name, role, m.PeerURLs[0])
	}
}
