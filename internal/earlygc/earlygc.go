// Package earlygc puts off the first garbage collection of a program that imports it.
//
// client-go allocates enough as it initialises to start one, which takes a quarter of
// a short run. main would be too late to prevent that. Packages initialise in order of
// import path as far as their imports allow, so this one comes before k8s.io.
package earlygc

import (
	"os"
	"runtime"
	"runtime/debug"
)

// firstGoal is the GC percentage until the first collection, which then comes at 32 MiB.
const firstGoal = 800

func init() {
	if os.Getenv("GOGC") != "" {
		return
	}
	usual := debug.SetGCPercent(firstGoal)
	// A large run goes back to the usual pace, and so to the usual use of memory.
	runtime.AddCleanup(new([32]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
}
