module inlay-sample

go 1.21
