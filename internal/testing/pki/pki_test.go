package pki_test

import (
	"crypto/x509"
	"testing"

	"github.com/offramp/offramp/internal/testing/pki"
)

func TestIssue(t *testing.T) {
	ca, err := pki.NewCA("ca")
	if err != nil {
		t.Fatal(err)
	}
	pair, err := ca.Issue("server", "127.0.0.2", "localhost")
	if err != nil {
		t.Fatal(err)
	}
	config, err := ca.ClientConfig(pair)
	if err != nil {
		t.Fatal(err)
	}
	for host, valid := range map[string]bool{"127.0.0.2": true, "localhost": true, "127.0.0.3": false, "server": false} {
		for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
			_, err := config.Certificates[0].Leaf.Verify(x509.VerifyOptions{Roots: ca.Pool(), DNSName: host, KeyUsages: []x509.ExtKeyUsage{usage}})
			if (err == nil) != valid {
				t.Errorf("verifying %s for usage %d: %v", host, usage, err)
			}
		}
	}
}
