# The longer jobs. Plain `go test ./...` needs none of this.
#
# Most need Kubernetes 1.34's programs in $KUBEBUILDER_ASSETS or on the PATH.

BIN := $(CURDIR)/.bin
ETCD := $(BIN)/etcd-3.5 $(BIN)/etcd-3.6 $(BIN)/etcd-3.7 $(BIN)/etcdctl
BENCH := -run '^$$' -bench . -timeout 30m
export OFFRAMP_BIN := $(BIN)/offramp

.PHONY: test race lint e2e e2e-kubeadm proof mutate soak soak-short versions bench bench-kubeadm command

test:
	go test ./...

race:
	go test -race -short ./...

lint:
	go vet ./...
	golangci-lint run
	go mod tidy -diff

# Real kube-apiserver, controller manager, Cluster API manager and etcd processes.
e2e: $(ETCD) $(BIN)/capi-manager command
	go test -tags e2e -count 1 -timeout 20m $(TESTFLAGS) $$(git grep -l '^//go:build e2e' -- '*_test.go' | xargs -n1 dirname | sort -u | sed 's|^|./|')

# Three real kubeadm nodes in namespaces. Needs root.
e2e-kubeadm: $(BIN)/etcd-3.6 command
	go test -tags kubeadm -count 1 -timeout 30m $(TESTFLAGS) ./test/kubeadm/...

proof:
	OFFRAMP_PROOF=full go test -count 1 -timeout 30m -v ./test/proof
	OFFRAMP_SEEDS=64 go test -count 1 -timeout 30m -v -run ModelAgrees ./membership/membershiptest

mutate:
	go run ./test/mutate

versions:
	.ci/versions

bench: $(ETCD) $(BIN)/capi-manager command
	go test $(BENCH) ./plan
	go test -p 1 -tags e2e $(BENCH) -benchtime 1x ./test/bench ./drain ./cmd/offramp ./examples/reconciler

bench-kubeadm: $(BIN)/etcd-3.6 command
	go test -tags kubeadm $(BENCH) -benchtime 1x ./test/kubeadm

command:
	go build -o $(OFFRAMP_BIN) ./cmd/offramp

$(BIN)/etcd-%: tools/etcd-%/go.mod tools/etcd-%/go.sum
	go build -C tools/etcd-$* -o $@ ./etcd

$(BIN)/etcdctl: tools/etcd-3.6/go.mod tools/etcd-3.6/go.sum
	go build -C tools/etcd-3.6 -o $@ ./etcdctl

$(BIN)/capi-manager: tools/capi/go.mod tools/capi/go.sum
	go build -C tools/capi -o $@ sigs.k8s.io/cluster-api
