package membership_test

import (
	"context"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/offramp/offramp/membership"
)

// balancer stands for one in front of API servers. Connections up to the one numbered
// dead stay open and answer nothing.
type balancer struct {
	config            *rest.Config
	connections, dead atomic.Int32
	// admission is how long a write takes.
	admission time.Duration
}

func startBalancer(t *testing.T) *balancer {
	type number struct{}
	b := &balancer{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(number{}).(int32) <= b.dead.Load() {
			<-r.Context().Done()
			return
		}
		if r.Method != http.MethodGet {
			time.Sleep(b.admission)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"kind":"NodeList","apiVersion":"v1","items":[{}]}`))
	}))
	server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, number{}, b.connections.Add(1))
	}
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	b.config = &rest.Config{Host: server.URL}
	b.config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return b
}

func TestAPIRedials(t *testing.T) {
	t.Parallel()
	b := startBalancer(t)
	api, err := membership.Connect(b.config)
	must(t, err)
	defer api.Close()
	list := func() {
		t.Helper()
		if nodes, err := api.Nodes(t.Context(), metav1.ListOptions{LabelSelector: "a"}); err != nil || len(nodes) != 1 {
			t.Fatalf("got %v, %v", nodes, err)
		}
	}
	list()
	b.dead.Store(b.connections.Load())
	list()

	// After a removal, the balancer may pick the dead server several times more.
	b.dead.Store(b.connections.Load() + 3)
	api.Redial()
	list()
}

func TestAPIVerifiesTheServer(t *testing.T) {
	b := startBalancer(t)
	b.config.CAData = nil
	api, err := membership.Connect(b.config)
	must(t, err)
	defer api.Close()
	if _, err := api.Nodes(t.Context(), metav1.ListOptions{}); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("an untrusted server gave %v", err)
	}
	b.config.Insecure = true
	if _, err := membership.Connect(b.config); err == nil || !strings.Contains(err.Error(), "does not verify") {
		t.Errorf("an insecure configuration gave %v", err)
	}
}

func TestAPIWaitsForASlowWebhook(t *testing.T) {
	t.Parallel()
	b := startBalancer(t)
	b.admission = 6 * time.Second // Longer than any read is given.
	api, err := membership.Connect(b.config)
	must(t, err)
	defer api.Close()
	must(t, api.DeleteNode(t.Context(), "cp-1", "uid"))
}

func TestAPICallsThatFailTogetherAllSayWhy(t *testing.T) {
	api, err := membership.Connect(&rest.Config{Host: "https://127.0.0.1:1"})
	must(t, err)
	defer api.Close()
	failures := make(chan error, 50)
	for range cap(failures) {
		go func() {
			_, err := api.Pods(t.Context(), "default", "")
			failures <- err
		}()
	}
	for range cap(failures) {
		if err := <-failures; !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("got %v", err)
		}
	}
}
