// Package capi connects offramp to Cluster API.
//
// A [Gate] does the work of a pre-terminate [Hook], and a [Workload] connects it to a
// cluster from that cluster's Secrets. The parts can also be used alone: [Hosts],
// [Hook.Turn], [Condition], [EtcdTLS], [DrainOptions].
//
// It works on v1beta2 types; [FromV1beta1] and [Decode] convert older Machines. The
// caller reads and writes the Machines, so any client will do. Package bridge makes a
// Workload from a controller-runtime client, and package machinetest stands in for one in tests.
package capi
