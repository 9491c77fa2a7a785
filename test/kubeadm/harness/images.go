//go:build kubeadm && linux

package harness

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing/fstest"
)

// Image is on every host. Its program does nothing, and exits at once when told to.
const Image = "offramp.invalid/pause:1"

func buildPause() error {
	_, err := output(exec.Command("go", "build", "-tags", "kubeadm", "-buildvcs=false", "-o", binDir+"/pause",
		"github.com/offramp/offramp/test/kubeadm/harness/pause"))
	return err
}

// writeImages saves one image, which holds only pause, under every name that kubeadm
// wants. The static pods get their programs by [writePatches], so that no host has to
// unpack a copy of its own.
func writeImages() error {
	names, err := exec.Command("kubeadm", "config", "images", "list", "--kubernetes-version", hub.version).Output()
	if err != nil {
		return fmt.Errorf("listing kubeadm's images: %w", err)
	}
	pause, err := os.ReadFile(binDir + "/pause")
	if err != nil {
		return err
	}
	layer, err := archive(fstest.MapFS{"pause": {Data: pause, Mode: 0o755}})
	if err != nil {
		return err
	}
	config := fmt.Appendf(nil, `{"os": "linux", "architecture": %q,
		"config": {"Entrypoint": ["/pause"], "Env": ["PATH=/usr/local/bin"]},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(layer))
	manifest, err := json.Marshal([]struct {
		Config           string
		Layers, RepoTags []string
	}{{"config.json", []string{"layer.tar"}, append(strings.Fields(string(names)), Image)}})
	if err != nil {
		return err
	}
	images, err := archive(fstest.MapFS{"manifest.json": {Data: manifest}, "config.json": {Data: config}, "layer.tar": {Data: layer}})
	if err != nil {
		return err
	}
	return writeFile(imagesFile, images)
}

func archive(files fs.FS) ([]byte, error) {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	err := errors.Join(w.AddFS(files), w.Close())
	return data.Bytes(), err
}

// writePatches has kubeadm mount the programs, and the libraries and loader that they
// need, into each static pod.
func writePatches() error {
	folders := map[string]string{"/usr/local/bin": binDir, "/lib": "/lib"}
	if _, err := os.Stat("/lib64"); err == nil {
		folders["/lib64"] = "/lib64"
	}
	for _, name := range staticPods {
		patch := struct {
			Name    string
			Folders map[string]string
		}{name, folders}
		if err := render(filepath.Join(patchDir, name+".yaml"), "patch.yaml", patch); err != nil {
			return err
		}
	}
	return nil
}
