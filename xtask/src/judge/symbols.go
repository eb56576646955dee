// Lists the functions of a stripped Go program, as `readelf --syms` would.
package main

import (
	"debug/elf"
	"debug/gosym"
	"fmt"
	"log"
	"os"
)

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	file := check(elf.Open(os.Args[1]))
	lines := gosym.NewLineTable(check(file.Section(".gopclntab").Data()), file.Section(".text").Addr)
	for index, function := range check(gosym.NewTable(nil, lines)).Funcs {
		size := function.End - function.Entry
		fmt.Printf("%d: %x %d FUNC GLOBAL DEFAULT 1 %s\n", index, function.Entry, size, function.Name)
	}
}
