// Eight goroutines each call handle 50 times. Each tenth call makes 50 marks, sleeps while the others
// run, and makes 50 more. The rest make one, so a call makes 10.9. main then calls spin, which makes
// two marks and is preempted between them, and ends while 3 goroutines are parked in wait.
package main

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func mark(count int) {
	for ; count > 0; count-- {
		syscall.Getppid()
	}
}

//go:noinline
func handle(number int) {
	if number%10 == 0 {
		mark(50)
		time.Sleep(2 * time.Millisecond)
		mark(49)
	}
	mark(1)
}

//go:noinline
func spin(isDone *int32) {
	mark(1)
	for atomic.LoadInt32(isDone) == 0 {
	}
	mark(1)
}

//go:noinline
func wait(group *sync.WaitGroup, never chan int) {
	group.Done()
	<-never
}

func main() {
	var group sync.WaitGroup
	group.Add(8 + 3)
	for i := 0; i < 8; i++ {
		go func() {
			for number := 0; number < 50; number++ {
				handle(number)
			}
			group.Done()
		}()
	}
	for i := 0; i < 3; i++ {
		go wait(&group, make(chan int))
	}
	group.Wait()

	runtime.GOMAXPROCS(1)
	var isDone int32
	go func() {
		time.Sleep(30 * time.Millisecond)
		mark(100)
		atomic.StoreInt32(&isDone, 1)
	}()
	spin(&isDone)
	os.Stdout.WriteString("done\n")
}
