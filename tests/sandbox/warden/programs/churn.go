// Creates, renames and deletes while signals arrive. The syscall package never tries again.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	signals := make(chan os.Signal, 1<<16)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		for range time.Tick(2 * time.Millisecond) {
			must(syscall.Kill(os.Getpid(), syscall.SIGUSR1))
		}
	}()
	for start := time.Now(); time.Since(start) < 2*time.Second; {
		must(syscall.Mkdir("a", 0o700))
		must(syscall.Rename("a", "b"))
		must(syscall.Rmdir("b"))
	}
	fmt.Println(len(signals))
}
