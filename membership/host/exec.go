package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/kubernetes/scheme"
)

const (
	// Each of execAttempts has execTimeout to connect. A balancer may pick a hung API server.
	execTimeout  = 3 * time.Second
	execAttempts = 3
	// pingPeriod is short, because only what we send shows that a floating address has moved.
	pingPeriod = 500 * time.Millisecond
)

// exec starts sh in the pod. In this protocol, which every API server passes on to the
// container runtime, each message begins with the number of its stream.
func (p *Pod) exec(ctx context.Context, pod *corev1.Pod) (io.ReadWriteCloser, error) {
	endpoint := p.upgrader.Core.RESTClient().Get().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{
			Container: pod.Spec.Containers[0].Name, Command: []string{"/bin/sh"}, Stdin: true, Stdout: true, Stderr: true,
		}, scheme.ParameterCodec).URL()
	for attempt := 1; ; attempt++ {
		timed, cancel := context.WithTimeout(ctx, execTimeout)
		socket, err := p.upgrader.WebSocket(timed, endpoint, remotecommand.StreamProtocolV4Name)
		deadline, _ := timed.Deadline()
		hung := !time.Now().Before(deadline) && ctx.Err() == nil
		switch cancel(); {
		case err == nil:
			return newExecStream(socket), nil
		case kubeletDown(err):
			return nil, fmt.Errorf("%w: %w", ErrKubeletDown, err)
		case !hung || attempt == execAttempts:
			return nil, explain("run a shell in the pod "+pod.Name, err)
		}
	}
}

// kubeletDown knows the API server's words for a closed port, and those of k3s and RKE2 for a tunnel that has gone.
func kubeletDown(err error) bool {
	_, cause, dialled := strings.Cut(err.Error(), "error dialing backend")
	return dialled && (strings.Contains(cause, "connection refused") || strings.Contains(cause, "code 502"))
}

type execStream struct {
	socket *websocket.Conn
	// message is what remains of the one being read.
	message io.Reader
	stop    func() error
}

func newExecStream(socket *websocket.Conn) *execStream {
	closed, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for {
			select {
			case <-closed:
				return
			case <-time.After(pingPeriod):
				_ = socket.WriteControl(websocket.PingMessage, nil, time.Now().Add(pingPeriod)) // A read reports the failure.
			}
		}
	}()
	return &execStream{socket: socket, message: strings.NewReader(""), stop: sync.OnceValue(func() error {
		close(closed)
		err := socket.Close()
		<-ended
		return err
	})}
}

// Read joins the output, the errors, and the runtime's last word on the process.
func (s *execStream) Read(p []byte) (n int, err error) {
	for {
		if n, err = s.message.Read(p); n > 0 || !errors.Is(err, io.EOF) {
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return n, err
		}
		_, message, err := s.socket.NextReader()
		if websocket.IsCloseError(err, websocket.CloseNormalClosure) {
			return 0, io.EOF
		} else if err != nil {
			return 0, err
		}
		_, _ = io.CopyN(io.Discard, message, 1) // The next read has any error.
		s.message = message
	}
}

// Write keeps each message within one frame, since the runtimes take every frame for a message.
func (s *execStream) Write(p []byte) (n int, err error) {
	for part := range slices.Chunk(p, 2<<10) {
		if err := s.socket.WriteMessage(websocket.BinaryMessage, append([]byte{remotecommand.StreamStdIn}, part...)); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

func (s *execStream) Close() error { return s.stop() }
