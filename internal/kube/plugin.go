package kube

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
)

// client-go runs a kubeconfig's credential plugin inside a request, and waits for it whatever
// the request's context says. A login that nobody completes would hold the caller for ever.

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// Interruptible returns a transport whose requests end with their context, even while a
// plugin runs. client-go cannot stop the plugin, so a goroutine stays until that exits.
func Interruptible(inner http.RoundTripper) http.RoundTripper {
	type outcome struct {
		response *http.Response
		err      error
	}
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		ctx, done := request.Context(), make(chan outcome)
		request = request.Clone(ctx) // The plugin's wrapper writes to it, perhaps after we have returned.
		go func() {
			response, err := inner.RoundTrip(request)
			select {
			case done <- outcome{response, err}:
			case <-ctx.Done():
				if err == nil {
					_ = response.Body.Close()
				}
			}
		}()
		select {
		case o := <-done:
			return o.response, o.err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
}

// logInTimeout is time enough for a person to log in through a browser.
const logInTimeout = 2 * time.Minute

// LogIn returns a function that waits until the config's plugin has given credentials, which
// client-go then keeps for every client of that config. It is nil if there is no plugin.
func LogIn(config *rest.Config) (func(context.Context) error, error) {
	if config.ExecProvider == nil {
		return nil, nil
	}
	own := *config
	own.WrapTransport = nil
	nowhere := roundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	})
	wrapped, err := rest.HTTPWrappersForConfig(&own, nowhere)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(config.Timeout, logInTimeout))
		defer cancel()
		request, err := http.NewRequestWithContext(Quiet(ctx), http.MethodGet, "", nil)
		if err != nil {
			return err
		}
		response, err := Interruptible(wrapped).RoundTrip(request)
		if err != nil {
			return fmt.Errorf("waiting for the credential plugin %s: %w", config.ExecProvider.Command, err)
		}
		return response.Body.Close()
	}, nil
}
