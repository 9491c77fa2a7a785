package portforward_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/internal/testing/capitest/forwarder"
	"github.com/offramp/offramp/membership/membershiptest/etcdtest"
)

// startWorkloadCluster starts one real etcd member, behind an API server that only forwards ports.
func startWorkloadCluster() (config *rest.Config, etcdTLS *tls.Config, stop func()) {
	members, err := etcdtest.New(context.Background(), etcdtest.Options{Names: []string{"cp-1"}, TLS: true})
	if err != nil {
		log.Fatal(err)
	}
	address := strings.TrimPrefix(members.Endpoints()[0], "https://")
	mux := http.NewServeMux()
	mux.Handle("POST /api/v1/namespaces/kube-system/pods/etcd-cp-1/portforward", &forwarder.Forwarder{
		Dial: func(_, _, _ string) (net.Conn, error) { return net.Dial("tcp", address) },
	})
	api := httptest.NewTLSServer(mux)
	config = &rest.Config{Host: api.URL}
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})
	return config, members.TLS(), func() {
		api.Close()
		members.Close()
	}
}
