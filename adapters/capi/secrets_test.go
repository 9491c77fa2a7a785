package capi_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/offramp/offramp/adapters/capi"
	"github.com/offramp/offramp/internal/testing/pki"
)

type vault map[string]map[string][]byte

func (v vault) get(_ context.Context, name string) (*corev1.Secret, error) {
	data, ok := v[name]
	if !ok {
		return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
	}
	return &corev1.Secret{Data: data}, nil
}

func tlsData(pair pki.Pair) map[string][]byte {
	return map[string][]byte{"tls.crt": pair.Cert, "tls.key": pair.Key}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// handshake returns the name under which a server that trusts clientCA knows the client.
func handshake(t *testing.T, client *tls.Config, serverCA, clientCA *pki.CA) (string, error) {
	pair := must(serverCA.Issue("etcd", "localhost"))
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{must(tls.X509KeyPair(pair.Cert, pair.Key))},
		ClientCAs:    clientCA.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
	}))
	defer listener.Close()
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		if server := conn.(*tls.Conn); server.Handshake() == nil {
			_, _ = io.WriteString(conn, server.ConnectionState().PeerCertificates[0].Subject.CommonName)
		}
	}()
	client = client.Clone()
	client.ServerName = "localhost"
	conn, err := (&tls.Dialer{NetDialer: &net.Dialer{}, Config: client}).DialContext(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	name, err := io.ReadAll(conn)
	return string(name), err
}

func TestEtcdTLS(t *testing.T) {
	ca, stranger := must(pki.NewCA("etcd")), must(pki.NewCA("etcd"))
	client := must(ca.Issue("apiserver"))
	for want, secrets := range map[string]vault{
		"offramp":   {"edge-etcd": tlsData(ca.Pair)},
		"apiserver": {"edge-etcd": {"tls.crt": ca.Cert}, "edge-apiserver-etcd-client": tlsData(client)},
	} {
		config := must(capi.EtcdTLS(t.Context(), secrets.get, "edge"))
		if got, err := handshake(t, config, ca, ca); got != want || err != nil {
			t.Errorf("etcd saw %q, %v; want %q", got, err, want)
		}
		if _, err := handshake(t, config, stranger, ca); err == nil {
			t.Errorf("%s: a server of another CA was trusted", want)
		}
	}

	for want, secrets := range map[string]vault{
		`"edge-etcd" not found`:                  {},
		"no certificate":                         {"edge-etcd": {"tls.key": ca.Key}},
		`"edge-apiserver-etcd-client" not found`: {"edge-etcd": {"tls.crt": ca.Cert}},
		"does not match":                         {"edge-etcd": {"tls.crt": ca.Cert, "tls.key": stranger.Key}},
		"not a CA's":                             {"edge-etcd": tlsData(client)},
	} {
		if _, err := capi.EtcdTLS(t.Context(), secrets.get, "edge"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func kubeconfig(cluster, user string) map[string][]byte {
	return map[string][]byte{"value": fmt.Appendf(nil, `
apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {%s}}]
users: [{name: u, user: {%s}}]
`, cluster, user)}
}

func TestKubeconfig(t *testing.T) {
	const server, token = `server: "https://127.0.0.1:1"`, "token: hunter2"
	config, err := capi.Kubeconfig(t.Context(), vault{"edge-kubeconfig": kubeconfig(server, token)}.get, "edge")
	if err != nil || config.Host != "https://127.0.0.1:1" || config.BearerToken != "hunter2" {
		t.Errorf("got %v, %v", config, err)
	}

	for _, c := range []struct {
		want string
		data map[string][]byte
	}{
		{"runs a command", kubeconfig(server, "exec: {command: /bin/true, apiVersion: client.authentication.k8s.io/v1}")},
		{"reads a file", kubeconfig(server, "tokenFile: /dev/null")},
		{"reads a file", kubeconfig(server, "client-key: /dev/null")},
		{"reads a file", kubeconfig(server+", certificate-authority: /dev/null", token)},
		{"does not verify", kubeconfig(server+", insecure-skip-tls-verify: true", token)},
		{"does not verify", kubeconfig(`server: "http://127.0.0.1:1"`, token)},
		{"does not hold a kubeconfig", kubeconfig(server, "token: [hunter2")},
		{"does not hold a kubeconfig", nil},
	} {
		_, err := capi.Kubeconfig(t.Context(), vault{"edge-kubeconfig": c.data}.get, "edge")
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "edge-kubeconfig") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}
