SELECT date_trunc('hour', order_time) AS date_hour, sum(num_donuts) AS num_donuts
FROM orders
GROUP BY 1
