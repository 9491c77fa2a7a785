# The longer jobs. Plain `go test ./...` needs none of this.
#
# Most need Kubernetes 1.34's programs in $KUBEBUILDER_ASSETS or on the PATH.

BIN := $(CURDIR)/.bin
ETCD := $(BIN)/etcd-3.5 $(BIN)/etcd-3.6 $(BIN)/etcd-3.7 $(BIN)/etcdctl
BENCH := -run '^$$' -bench . -timeout 30m
E2E_FILES = $(shell grep -rl --include '*_test.go' '^//go:build e2e' . | xargs grep -l '^func Test')
E2E_TESTS = $(shell sed -n 's/^func \(Test[A-Za-z0-9_]*\).*/\1/p' $(E2E_FILES) | paste -sd '|' -)
export OFFRAMP_BIN := $(BIN)/offramp

.PHONY: test race lint e2e e2e-kubeadm proof mutate soak soak-short versions bench bench-kubeadm tools command

test:
	go test ./...

race:
	go test -race -short ./...

lint:
	go vet ./...
	golangci-lint run
	go mod tidy -diff

# Real kube-apiserver, controller manager, Cluster API's core and KCP managers, and etcd processes.
e2e: tools
	@go test -tags e2e -count 1 -timeout 20m $(TESTFLAGS) -run '^($(E2E_TESTS))$$' $(sort $(dir $(E2E_FILES)))

# Three real kubeadm nodes in namespaces. Needs root.
e2e-kubeadm: $(BIN)/etcd-3.6 $(BIN)/etcdctl command
	go test -tags kubeadm -count 1 -timeout 30m $(TESTFLAGS) ./test/kubeadm/...

proof:
	OFFRAMP_PROOF=full go test -count 1 -timeout 30m -v ./test/proof
	OFFRAMP_SEEDS=64 go test -count 1 -timeout 30m -v -run ModelAgrees ./membership/membershiptest
	OFFRAMP_HISTORIES=100000 go test -count 1 -timeout 30m -v -run Histories ./membership/membershiptest

# Faults against real etcd processes.
soak: $(ETCD)
	OFFRAMP_SOAK_REMOVALS=1000 go test -tags soak -count 1 -timeout 60m -v ./test/soak

soak-short: $(ETCD)
	go test -tags soak -count 1 -timeout 15m $(TESTFLAGS) ./test/soak

mutate:
	go run ./test/mutate

versions:
	.ci/versions

bench: tools
	go test $(BENCH) -p 1 ./plan ./cmd/offramp
	go test -p 1 -tags e2e $(BENCH) -benchtime 1x ./test/bench ./drain ./examples/reconciler

bench-kubeadm: $(BIN)/etcd-3.6 $(BIN)/etcdctl command
	go test -tags kubeadm $(BENCH) -benchtime 1x ./test/kubeadm

tools: $(ETCD) $(BIN)/capi-manager $(BIN)/kcp-manager command

command:
	go build -o $(OFFRAMP_BIN) ./cmd/offramp

$(BIN)/etcd-%: tools/etcd-%/go.mod tools/etcd-%/go.sum
	go build -C tools/etcd-$* -o $@ ./etcd

$(BIN)/etcdctl: tools/etcd-3.6/go.mod tools/etcd-3.6/go.sum
	go build -C tools/etcd-3.6 -o $@ ./etcdctl

$(BIN)/capi-manager: tools/capi/go.mod tools/capi/go.sum
	go build -C tools/capi -o $@ sigs.k8s.io/cluster-api

$(BIN)/kcp-manager: tools/capi/go.mod tools/capi/go.sum
	go build -C tools/capi -o $@ sigs.k8s.io/cluster-api/controlplane/kubeadm
