package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// BenchmarkStart is the floor: a process that starts, prints a line and ends.
func BenchmarkStart(b *testing.B) { measure(b, "--version") }

// BenchmarkPlan is a whole run of an offline plan. The usual cluster is the three real
// servers of the samples, with their pods and leases. The others add workers that
// each list 50 images, as kubelets do, and run ten pods each in the "pods" cases.
func BenchmarkPlan(b *testing.B) {
	for _, form := range []string{"json", "yaml"} {
		for _, size := range []struct {
			name          string
			workers, pods int
		}{{"usual", 0, 0}, {"500-nodes", 497, 0}, {"5000-nodes", 4997, 0}, {"500-nodes-pods", 497, 10}, {"5000-nodes-pods", 4997, 10}} {
			b.Run(form+"/"+size.name, func(b *testing.B) {
				dir, total := dump(b, form, size.workers, size.pods)
				run(b, "plan", "cp1", "--from", dir).want(0, "move leadership")
				b.SetBytes(int64(total))
				measure(b, "plan", "cp1", "--from", dir)
			})
		}
	}
}

func measure(b *testing.B, args ...string) {
	for b.Loop() {
		if err := prepare(args...).Run(); err != nil {
			b.Fatal(err)
		}
	}
	// A child's own rusage starts from the peak of its parent, which made the files.
	if _, err := exec.LookPath("/usr/bin/time"); err == nil {
		cmd := prepare(args...)
		cmd.Path, cmd.Args = "/usr/bin/time", append([]string{"time", "-f", "%M"}, cmd.Args...)
		var kilobytes float64
		if _, err := fmt.Sscan(finish(b, cmd).stderr, &kilobytes); err == nil {
			b.ReportMetric(kilobytes/1024, "peak-MiB")
		}
	}
}

func dump(b *testing.B, form string, workers, podsEach int) (dir string, size int) {
	const from = samples + "kubeadm/1-healthy/"
	dir = b.TempDir()
	save := func(name, text string) {
		write(b, filepath.Join(dir, name), text)
		size += len(text)
	}
	for _, name := range []string{"member-list.json", "endpoint-status.json", "kubeadm-config.yaml"} {
		save(name, read(b, from+name))
	}
	save("health.json", `[{"endpoint":"10.77.0.11:2379","health":true},{"endpoint":"10.77.0.12:2379","health":true},{"endpoint":"10.77.0.13:2379","health":true}]`)

	// list repeats the first object of a sample, as printed, with other names.
	list := func(name string, copies int, edit *strings.Replacer) {
		text := read(b, from+name+".yaml")
		head, _, _ := strings.Cut(text, "\nkind: List")
		items := strings.Split(head, "\n- ")[1:]
		show := func(item string) string {
			if form == "yaml" {
				return "- " + item + "\n"
			}
			data, err := yaml.YAMLToJSON([]byte("  " + item))
			out := bytes.NewBufferString("        ")
			if err != nil || json.Indent(out, data, "        ", "    ") != nil {
				b.Fatal(err)
			}
			return out.String()
		}
		var shown []string
		for _, item := range items {
			shown = append(shown, show(item))
		}
		template := show(edit.Replace(items[0]))
		for i := range copies {
			shown = append(shown, strings.NewReplacer("COPY", fmt.Sprint(i), "WORKER", fmt.Sprint(i%workers)).Replace(template))
		}
		if form == "yaml" {
			save(name, "apiVersion: v1\nitems:\n"+strings.Join(shown, "")+"kind: List\n")
		} else {
			save(name, "{\n    \"apiVersion\": \"v1\",\n    \"items\": [\n"+strings.Join(shown, ",\n")+"\n    ],\n    \"kind\": \"List\"\n}\n")
		}
	}
	image := "    - names:\n      - registry.example/team/service@sha256:" + strings.Repeat("0f", 32) + "\n      - registry.example/team/service:v1.2.3\n      sizeBytes: 93983366\n"
	list("nodes", workers, strings.NewReplacer("cp1", "worker-COPY", "10.77.0.11", "10.78.0.1",
		"      node-role.kubernetes.io/control-plane: \"\"\n", "", "    images:\n", "    images:\n"+strings.Repeat(image, 45)))
	list("pods", workers*podsEach, strings.NewReplacer("etcd-cp1", "app-COPY", "cp1", "worker-WORKER", "kube-system", "apps"))
	list("leases", workers, strings.NewReplacer("cp1", "worker-COPY"))
	return dir, size
}
