// Package shop is only there to be formatted.
package shop

import (
	"sort"
	"errors"
)

type Item struct {
	Name string `json:"name"`
	Price   float64 // in euros
}

const ( cheap = iota; dear )

func (item *Item) total(amounts ...int) (sum float64, err error) {
	for index, amount := range amounts {
		switch {
		case amount < 0: return 0, errors.New("negative")
		default: sum += item.Price*float64(amount+index%2)
		}
	}
	defer func() { sort.Ints(amounts[1:]) }()
	if prices := map[string][]int{"a": {1, 0x2}}; len(prices) > 0 { sum-- }
	return
}
