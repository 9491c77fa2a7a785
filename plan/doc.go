// Package plan decides whether, and in which steps, a host or an etcd member may
// leave a control plane.
//
// Every function is pure: a [State] and a [Policy] go in, a [Plan] comes out, and
// the same input always gives the same output. The package does no I/O, reads no
// clock and never changes its arguments. It knows no distro by name, only by its
// [Traits].
//
// Waiting and refusing are verdicts. An error means that the input is invalid.
package plan
