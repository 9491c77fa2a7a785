package etcd

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// verifiesServer accepts InsecureSkipVerify only where a callback does the verifying instead.
func verifiesServer(config *tls.Config) bool {
	return !config.InsecureSkipVerify || config.VerifyConnection != nil || config.VerifyPeerCertificate != nil
}

// LoadTLS reads the files that etcdctl takes as --cacert, --cert and --key. With no
// CA file, the system's roots verify the server.
func LoadTLS(caFile, certFile, keyFile string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("reading the etcd CA: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the etcd CA file %s holds no PEM certificate", caFile)
		}
	}
	if (certFile == "") != (keyFile == "") {
		return nil, errors.New("an etcd client certificate and its key must be given together")
	}
	if certFile != "" {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("reading the etcd client certificate %s and key %s: %w", certFile, keyFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// ParseTLS is [LoadTLS] for the contents of those files, which are all required.
func ParseTLS(ca, cert, key []byte) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}
	if !config.RootCAs.AppendCertsFromPEM(ca) {
		return nil, errors.New("the etcd CA holds no PEM certificate")
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("reading the etcd client certificate and key: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

// Verified returns a copy of a configuration that skips verification, as that of Cluster API's
// kubeadm provider does, which verifies the server against its RootCAs after all. Through a
// [Tunnel] the name is "localhost", which kubeadm, k3s and RKE2 put in etcd's certificates.
func Verified(config *tls.Config) (*tls.Config, error) {
	if config == nil || config.RootCAs == nil {
		return nil, errors.New("etcd: the TLS configuration has no RootCAs to verify the server with")
	}
	config = config.Clone()
	config.InsecureSkipVerify = false
	return config, nil
}
