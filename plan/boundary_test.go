package plan_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Fixtures and harnesses name the verdicts that they expect.
var mayGiveVerdicts = []string{"../plan", "../drain", "../membership/membershiptest", "../internal/testing", "../test", "../tools"}

func TestVerdictsAreSetOnlyInPlanAndDrain(t *testing.T) {
	files, checked := token.NewFileSet(), 0
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if slices.Contains(mayGiveVerdicts, filepath.ToSlash(path)) {
			return filepath.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		checked++
		for _, at := range verdictsSet(file) {
			t.Errorf("%s: a verdict is set here; tell package plan what happened instead", files.Position(at))
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Errorf("checked %d files: %v", checked, err)
	}
}

func TestEachWayToSetAVerdictIsSeen(t *testing.T) {
	for statement, sets := range map[string]bool{
		"p.Verdict = other.Verdict":                          true,
		"p.Message, p.HostMayStop = m, false":                true,
		"_ = plan.Plan{Reason: why}":                         true,
		"_ = &plan.Report{Verdict: v}":                       true,
		"hold(p, plan.Blocked)":                              true,
		`_ = plan.Verdict("Done")`:                           true,
		"_ = plan.Plan{}":                                    false,
		"_ = p.Verdict == plan.Done":                         false,
		"switch p.Verdict { case plan.Wait, plan.Blocked: }": false,
		"_ = map[plan.Verdict]int{plan.Wait: 3}":             false,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func f() {"+statement+"}", 0)
		if err != nil || (len(verdictsSet(file)) > 0) != sets {
			t.Errorf("%s: want %t, error %v", statement, sets, err)
		}
	}
}

// verdictsSet finds each write to a verdict, each plan that is made up, and each use of a
// verdict's name other than to compare with it or to look something up.
func verdictsSet(file *ast.File) (found []token.Pos) {
	onlyRead := map[ast.Expr]bool{}
	ast.Inspect(file, func(node ast.Node) bool {
		sets := false
		switch n := node.(type) {
		case *ast.BinaryExpr:
			onlyRead[n.X], onlyRead[n.Y] = true, true
		case *ast.KeyValueExpr:
			onlyRead[n.Key] = true
		case *ast.CaseClause:
			for _, e := range n.List {
				onlyRead[e] = true
			}
		case *ast.AssignStmt:
			sets = slices.ContainsFunc(n.Lhs, func(e ast.Expr) bool { return selects(e, "", "Verdict", "HostMayStop") })
		case *ast.CompositeLit:
			sets = len(n.Elts) > 0 && selects(n.Type, "plan", "Plan", "Report")
		case *ast.CallExpr:
			sets = selects(n.Fun, "plan", "Verdict")
		case *ast.SelectorExpr:
			sets = !onlyRead[n] && selects(n, "plan", "Proceed", "Wait", "Blocked", "Done")
		}
		if sets {
			found = append(found, node.Pos())
		}
		return true
	})
	return found
}

// selects reports whether e is from.NAME for one of the names. An empty from means anything.
func selects(e ast.Expr, from string, names ...string) bool {
	selector, ok := e.(*ast.SelectorExpr)
	if !ok || !slices.Contains(names, selector.Sel.Name) {
		return false
	}
	ident, ok := selector.X.(*ast.Ident)
	return from == "" || ok && ident.Name == from
}
