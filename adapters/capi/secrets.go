package capi

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/offramp/offramp/internal/kube"
)

// Secrets reads a Secret by name from a Cluster's namespace.
type Secrets func(ctx context.Context, name string) (*corev1.Secret, error)

// EtcdTLS returns the client TLS settings for a cluster's etcd, as the kubeadm, k3s
// and RKE2 providers store them. Servers are verified against the CA in the Secret
// CLUSTER-etcd.
//
// If that Secret has the CA's key, each handshake gets a new, short-lived client
// certificate. Otherwise the one in CLUSTER-apiserver-etcd-client is used.
func EtcdTLS(ctx context.Context, secrets Secrets, cluster string) (*tls.Config, error) {
	name := cluster + "-etcd"
	ca, err := secrets(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("read etcd's CA: %w", err)
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	if !config.RootCAs.AppendCertsFromPEM(ca.Data[corev1.TLSCertKey]) {
		return nil, fmt.Errorf("the Secret %s has no certificate in %s", name, corev1.TLSCertKey)
	}

	if len(ca.Data[corev1.TLSPrivateKeyKey]) == 0 {
		clientName := cluster + "-apiserver-etcd-client"
		client, err := secrets(ctx, clientName)
		if err != nil {
			return nil, fmt.Errorf("the Secret %s has no key, so read etcd's client certificate: %w", name, err)
		}
		pair, err := keyPair(clientName, client)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{pair}
		return config, nil
	}

	signer, err := keyPair(name, ca)
	if err != nil {
		return nil, err
	}
	issuer, err := x509.ParseCertificate(signer.Certificate[0])
	if err != nil || !issuer.IsCA {
		return nil, fmt.Errorf("the certificate in the Secret %s is not a CA's", name)
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return mint(issuer, signer) }
	return config, nil
}

func keyPair(name string, secret *corev1.Secret) (tls.Certificate, error) {
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("the Secret %s: %w", name, err)
	}
	return pair, nil
}

func mint(issuer *x509.Certificate, signer tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// The certificate is checked once, now. The margin is for the host's clock.
	const skew = 24 * time.Hour
	now := time.Now()
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "offramp"},
		NotBefore:   now.Add(-skew),
		NotAfter:    now.Add(skew),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, issuer, key.Public(), signer.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("sign an etcd client certificate: %w", err)
	}
	return &tls.Certificate{Certificate: append([][]byte{leaf}, signer.Certificate...), PrivateKey: key}, nil
}

// kubeconfig returns the connection to a cluster that its Secret CLUSTER-kubeconfig
// describes. Whoever may write that Secret must not gain the controller's own
// rights, so a kubeconfig that runs a command or reads a file is refused, as is one
// that does not verify the server.
func kubeconfig(ctx context.Context, secrets Secrets, cluster string) (*rest.Config, error) {
	name := cluster + "-kubeconfig"
	secret, err := secrets(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	config, err := restConfig(secret.Data["value"])
	if err != nil {
		return nil, fmt.Errorf("the Secret %s: %w", name, err)
	}
	return config, nil
}

func restConfig(data []byte) (*rest.Config, error) {
	file, err := clientcmd.Load(data)
	if err != nil || clientcmdapi.IsConfigEmpty(file) {
		// The parser's message may quote a credential.
		return nil, errors.New(`"value" does not hold a kubeconfig`)
	}
	for name, user := range file.AuthInfos {
		runsCommand := user.Exec != nil || user.AuthProvider != nil
		readsFile := user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != ""
		if runsCommand || readsFile {
			return nil, fmt.Errorf("user %q runs a command or reads a file; embed its credentials", name)
		}
	}
	for name, server := range file.Clusters {
		if server.CertificateAuthority != "" {
			return nil, fmt.Errorf("cluster %q reads a file; embed its CA", name)
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	if !rest.IsConfigTransportTLS(*config) {
		return nil, errors.New("the kubeconfig does not verify the server; use https with its CA")
	}
	return config, kube.Check(config)
}
