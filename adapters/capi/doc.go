// Package capi connects offramp to Cluster API. It turns Machines into hosts, says
// what a pre-terminate [Hook] should do and when, and reads a cluster's credentials
// from its Secrets.
//
// It works on v1beta2 types; [FromV1beta1] and [Decode] convert older Machines. It
// makes no request of its own, so it fits any client.
package capi
