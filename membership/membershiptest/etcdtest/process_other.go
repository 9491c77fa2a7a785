//go:build !linux

package etcdtest

import (
	"context"
	"errors"
	"os"
)

func (*server) runProcess(context.Context) error {
	return errors.New("running etcd from Options.Binary needs Linux")
}

func suspend(*os.Process, bool) {}
