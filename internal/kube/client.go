// Package kube is the plumbing that offramp's packages share for talking to an
// API server: a client without the default rate limit, paged lists, and watches
// that resume.
package kube

import (
	"context"
	"errors"
	"net/http"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Client returns a client for built-in types that speaks protobuf. It makes no
// request and leaves config unchanged.
//
// QPS and Burst are ignored: they are nearly always a default (client-go's 5, a
// controller's 20) that would set the pace of a drain, callers bound their own
// concurrency, and the server has priority and fairness. A RateLimiter is only
// ever set on purpose, and is kept.
func Client(config *rest.Config) (kubernetes.Interface, error) {
	if err := Check(config); err != nil {
		return nil, err
	}
	// Not rest.CopyConfig, which writes to the ExecProvider that it shares.
	tuned := *config
	tuned.QPS = -1
	tuned.ContentType = runtime.ContentTypeProtobuf
	tuned.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	if tuned.WarningHandler == nil && tuned.WarningHandlerWithContext == nil {
		tuned.WarningHandlerWithContext = warningLogger{}
	}
	if tuned.UserAgent == "" {
		tuned.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	client, err := rest.HTTPClientFor(&tuned)
	if err != nil {
		return nil, err
	}
	if tuned.ExecProvider != nil {
		client = &http.Client{Transport: Interruptible(client.Transport), Timeout: client.Timeout}
	}
	return kubernetes.NewForConfigAndClient(&tuned, client)
}

// Check refuses a configuration that is missing or does not verify the server.
func Check(config *rest.Config) error {
	if config == nil {
		return errors.New("no rest.Config given")
	}
	if config.Insecure {
		return errors.New("the kubeconfig does not verify the API server's certificate; give its certificate authority")
	}
	return nil
}

// Quiet keeps client-go from logging to stderr, as it does when ctx has no logger.
func Quiet(ctx context.Context) context.Context {
	return logr.NewContext(ctx, logr.FromContextOrDiscard(ctx))
}

// warningLogger replaces client-go's handler, which falls back to stderr.
type warningLogger struct{}

func (warningLogger) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	logr.FromContextOrDiscard(ctx).Info("Warning from the API server", "warning", text)
}
