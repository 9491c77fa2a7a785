//go:build kubeadm && linux

package harness

import (
	"bytes"
	"embed"
	"path"
	"text/template"
)

//go:embed config
var configFiles embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{"base": path.Base}).ParseFS(configFiles, "config/*"))

// render fills in one of the files of the config folder, and saves it at path.
func render[T any](path, name string, values T) error {
	var text bytes.Buffer
	if err := templates.ExecuteTemplate(&text, name, values); err != nil {
		return err
	}
	return writeFile(path, text.Bytes())
}
