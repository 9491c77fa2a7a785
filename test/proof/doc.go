// Package proof holds the exhaustive checks of offramp's safety rules.
//
// Its tests compare the planner with an oracle on every small cluster, search the
// interleavings of two controllers with crashes and faults, and measure the window
// in which a returning k3s server can still cost quorum. Each logs its counts:
//
//	go test -v ./test/proof
//	OFFRAMP_PROOF=full go test -v ./test/proof
package proof
