package drain_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/offramp/offramp/drain"
)

func manual() string { return string(must(os.ReadFile("../docs/drain.md"))) }

func TestTheManualListsEveryReasonWithItsRemedy(t *testing.T) {
	rows := map[string]string{}
	_, table, _ := strings.Cut(manual(), "| Reason |")
	table, _, _ = strings.Cut(table, "\n\n")
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\|.*\\| (.*) \\|$").FindAllStringSubmatch(table, -1) {
		rows[row[1]] = strings.ReplaceAll(row[2], "`", "")
	}
	codes := regexp.MustCompile(`Reason = "(\w+)"`).FindAllStringSubmatch(string(must(os.ReadFile("reasons.go"))), -1)
	if len(codes) == 0 || len(codes) != len(rows) {
		t.Errorf("%d reasons in the code, %d in the manual", len(codes), len(rows))
	}
	for _, code := range codes {
		if remedy := drain.Remedies[drain.Reason(code[1])]; remedy == "" || rows[code[1]] != remedy {
			t.Errorf("%s: the code says %q, the manual %q", code[1], remedy, rows[code[1]])
		}
	}
}

func TestTheManualsRoleParses(t *testing.T) {
	if len(documentedRole(t)) == 0 {
		t.Fatal("no rules")
	}
}

func documentedRole(t *testing.T) (rules []rbacv1.PolicyRule) {
	_, block, _ := strings.Cut(manual(), "```yaml\n")
	block, _, _ = strings.Cut(block, "```")
	if err := yaml.UnmarshalStrict([]byte(block), &rules); err != nil {
		t.Fatal(err)
	}
	return rules
}
