module phases

go 1.16
