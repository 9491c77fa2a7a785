// Package saved reads what operators have at hand, the output of etcdctl, kubectl
// and offramp itself, and turns it into the planner's state. It goes by content,
// never by file name.
//
// It gives no verdict, but it does weigh the files, and always towards caution. Of
// two accounts of a member's health it keeps the worse, accounts that conflict become
// the state's Problem, and what the files do not prove stays unknown. With no Node to
// show the distro, member names such as "cp-1-3fa9c2d4" are taken to mean that a
// removed server joins again.
package saved

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/offramp/offramp/plan"
)

// MaxBytes is the most text that [Read] accepts, in all its files together. The
// Nodes of a 5,000-Node cluster take about a tenth of it.
const MaxBytes = 1 << 30

var (
	errTooLarge = fmt.Errorf("the input is larger than the limit of %d MiB; save only the pods of the Node in question", MaxBytes>>20)
	errNotText  = errors.New("it is not text (UTF-8, or UTF-16 with a byte-order mark)")
	errEmpty    = errors.New("it is empty, which may mean that the command failed; leave it out")
	errUnknown  = errors.New("it holds no output of etcdctl, kubectl or `offramp status -o json` that offramp reads")
)

// Files is what a set of files holds.
type Files struct {
	// Ignored names the files in folders that hold nothing of use.
	Ignored []string
	// Oldest is when the first of the others was written.
	Oldest time.Time

	newest  time.Time
	size    int64
	etcd    facts
	objects []*object
	states  []plan.State
}

// Read reads files, folders, and stdin for "-". Its errors name the file and the
// cause, and never quote the contents.
func Read(paths []string, stdin io.Reader) (*Files, error) {
	f := &Files{}
	seen := map[string]bool{}
	for _, path := range paths {
		if seen[path] {
			continue
		}
		seen[path] = true
		if err := f.readPath(path, stdin); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (f *Files) readPath(path string, stdin io.Reader) error {
	if path == "-" {
		const name = "standard input"
		return inFile(name, f.read(name, stdin, 0, time.Now()))
	}
	info, err := os.Stat(path)
	if err != nil {
		return inFile(path, err)
	}
	if !info.IsDir() {
		return inFile(path, f.readFile(path, info))
	}
	used, err := f.readFolder(path)
	if err == nil && !used {
		return inFile(path, errUnknown)
	}
	return err
}

// readFolder reads the files in a folder. It goes deeper only if they hold nothing, as
// a folder beside saved output is usually an older copy of it.
func (f *Files) readFolder(path string) (used bool, err error) {
	entries, err := os.ReadDir(path)
	if err != nil {
		return false, inFile(path, err)
	}
	var folders []string
	for _, entry := range entries {
		name := filepath.Join(path, entry.Name())
		if entry.IsDir() && entry.Name()[0] != '.' {
			folders = append(folders, name)
			continue
		}
		info, err := os.Stat(name)
		switch {
		case err != nil:
		case info.Mode().IsRegular():
			err = f.readFile(name, info)
		default:
			err = errUnknown
		}
		switch {
		case err == nil:
			used = true
		case errors.Is(err, errUnknown), errors.Is(err, errEmpty), errors.Is(err, errNotText):
			f.Ignored = append(f.Ignored, name)
		default:
			return false, inFile(name, err)
		}
	}
	if used {
		f.Ignored = append(f.Ignored, folders...)
		return true, nil
	}
	for _, folder := range folders {
		found, err := f.readFolder(folder)
		if err != nil {
			return false, err
		}
		used = used || found
	}
	return used, nil
}

func (f *Files) readFile(path string, info fs.FileInfo) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return f.read(path, file, info.Size(), info.ModTime())
}

// read adds one file. The size is zero for a pipe.
func (f *Files) read(name string, r io.Reader, size int64, written time.Time) error {
	text, err := readText(r, size, MaxBytes-f.size)
	if err != nil {
		return err
	}
	f.size += int64(len(text))
	if len(bytes.TrimSpace(text)) == 0 {
		return errEmpty
	}
	states := len(f.states)
	s := scanner{into: f, file: name, text: text}
	if err := s.scan(); err != nil {
		return err
	}
	if !s.recognised {
		return errUnknown
	}
	if len(f.states) > states && !f.states[states].Now.IsZero() {
		written = f.states[states].Now
	}
	if f.Oldest.IsZero() || written.Before(f.Oldest) {
		f.Oldest = written
	}
	if written.After(f.newest) {
		f.newest = written
	}
	return nil
}

func inFile(name string, err error) error {
	if err == nil {
		return nil
	}
	var onPath *fs.PathError
	if errors.As(err, &onPath) {
		err = onPath.Err
	}
	return fmt.Errorf("%s: %w", name, err)
}
