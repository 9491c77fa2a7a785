// Package plan decides whether, and in which steps, a control plane may change. Every
// verdict that offramp gives about a cluster is made here.
//
// Every function is pure: a [State] and a [Policy] go in, a [Plan] comes out, and
// the same input always gives the same output. The package does no I/O, reads no
// clock and never changes its arguments. It knows no distro by name, only by its
// [Traits].
//
// Waiting and refusing are verdicts. An error means that the input is invalid.
//
// To review it, start with roster.go, which has the one quorum rule, and rules.go,
// which lists every check by name. docs/architecture.md has a glossary.
package plan
