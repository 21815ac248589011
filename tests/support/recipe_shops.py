"""The tables of the shops in docs/recipes.md, with each project's columns and indexes, for MySQL and MariaDB.

Every shop has the same three orders of 19.99, placed at 00:00 UTC by one buyer: 1 is pending, 2 was paid and has had
5.00 back, and 3 was closed at 09:00.
"""

WOOCOMMERCE = """
    CREATE TABLE wp_wc_orders (id bigint unsigned PRIMARY KEY, status varchar(20), currency varchar(10),
        type varchar(20), total_amount decimal(26, 8), date_created_gmt datetime, date_updated_gmt datetime,
        parent_order_id bigint unsigned, billing_email varchar(320), KEY (status), KEY (date_created_gmt),
        KEY (type, status, date_created_gmt), KEY (parent_order_id), KEY (date_updated_gmt));
    CREATE TABLE wp_wc_order_operational_data (id bigint unsigned AUTO_INCREMENT PRIMARY KEY,
        order_id bigint unsigned UNIQUE, created_via varchar(100), date_paid_gmt datetime);
    CREATE TABLE wp_wc_order_addresses (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, order_id bigint unsigned,
        address_type varchar(20), first_name text, last_name text, KEY (order_id), UNIQUE (address_type, order_id));
    INSERT INTO wp_wc_orders VALUES
        (1, 'wc-pending', 'EUR', 'shop_order', 19.99, '2026-03-01 00:00', '2026-03-01 00:00', 0, 'b@example.com'),
        (2, 'wc-processing', 'EUR', 'shop_order', 19.99, '2026-03-01 00:00', '2026-03-01 00:01', 0, ''),
        (3, 'wc-cancelled', 'EUR', 'shop_order', 19.99, '2026-03-01 00:00', '2026-03-01 09:00', 0, ''),
        (4, 'wc-completed', 'EUR', 'shop_order_refund', -5, '2026-03-01 01:00', '2026-03-01 01:00', 2, ''),
        (5, 'wc-checkout-draft', 'EUR', 'shop_order', 1, '2026-03-01 00:00', '2026-03-01 00:00', 0, '');
    INSERT INTO wp_wc_order_operational_data VALUES
        (1, 1, 'checkout', NULL), (2, 2, 'checkout', '2026-03-01 00:01'), (3, 3, 'checkout', NULL);
    INSERT INTO wp_wc_order_addresses VALUES (1, 1, 'billing', 'The', 'Buyer'), (2, 1, 'shipping', 'A', 'Friend')
"""

MAGENTO = """
    SET time_zone = '+08:00';
    CREATE TABLE sales_order (entity_id int unsigned PRIMARY KEY, increment_id varchar(50), state varchar(32),
        status varchar(32), base_total_paid decimal(20, 4), created_at timestamp NOT NULL,
        updated_at timestamp NOT NULL, store_id smallint unsigned DEFAULT 1, base_total_canceled decimal(20, 4),
        base_grand_total decimal(20, 4) DEFAULT 19.99, base_currency_code varchar(3) DEFAULT 'USD',
        grand_total decimal(20, 4) DEFAULT 18.40, order_currency_code varchar(3) DEFAULT 'EUR',
        customer_firstname varchar(128) DEFAULT 'The', customer_lastname varchar(128) DEFAULT 'Buyer',
        customer_email varchar(128), UNIQUE (increment_id, store_id), KEY (state), KEY (created_at), KEY (updated_at));
    CREATE TABLE sales_invoice (entity_id int unsigned PRIMARY KEY, order_id int unsigned NOT NULL, state int,
        base_grand_total decimal(20, 4), base_currency_code varchar(3), created_at timestamp NOT NULL,
        updated_at timestamp NOT NULL, KEY (order_id), KEY (state), KEY (created_at), KEY (updated_at));
    CREATE TABLE sales_creditmemo LIKE sales_invoice;
    INSERT INTO sales_order (entity_id, increment_id, state, status, base_total_paid, created_at, updated_at) VALUES
        (11, '1', 'pending_payment', 'pending_payment', NULL, '2026-03-01 08:00', '2026-03-01 08:00'),
        (12, '2', 'processing', 'processing', 19.99, '2026-03-01 08:00', '2026-03-01 08:01'),
        (13, '3', 'canceled', 'canceled', NULL, '2026-03-01 08:00', '2026-03-01 17:00');
    INSERT INTO sales_invoice VALUES (1, 12, 2, 19.99, 'USD', '2026-03-01 08:01', '2026-03-01 08:01'),
        (2, 11, 1, 19.99, 'USD', '2026-03-01 08:01', '2026-03-01 08:01');
    INSERT INTO sales_creditmemo VALUES (1, 12, 2, 5, 'USD', '2026-03-01 09:00', '2026-03-01 09:00')
"""

MALL = """
    CREATE TABLE oms_order (id bigint PRIMARY KEY, order_sn varchar(64), status int(1), pay_amount decimal(10, 2),
        create_time datetime, payment_time datetime, modify_time datetime, pay_type int(1),
        delete_status int(1) NOT NULL, member_username varchar(64), receiver_name varchar(100) NOT NULL)
        DEFAULT CHARSET utf8mb3;
    INSERT INTO oms_order VALUES (11, '1', 0, 19.99, '2026-03-01 08:00', NULL, NULL, 1, 0, 'buyer', 'The Buyer'),
        (12, '2', 1, 19.99, '2026-03-01 08:00', '2026-03-01 08:01', NULL, 2, 0, 'buyer', 'The Buyer'),
        (13, '3', 4, 19.99, '2026-03-01 08:00', NULL, '2026-03-07 17:00', NULL, 0, 'buyer', 'The Buyer')
"""

LITEMALL = """
    CREATE TABLE litemall_order (id int PRIMARY KEY, order_sn varchar(63) NOT NULL, order_status smallint NOT NULL,
        actual_price decimal(10, 2) NOT NULL, pay_id varchar(63), pay_time datetime, refund_amount decimal(10, 2),
        refund_time datetime, end_time datetime, add_time datetime, update_time datetime, consignee varchar(63));
    CREATE TABLE litemall_aftersale (id int PRIMARY KEY, order_id int NOT NULL, amount decimal(10, 2),
        status smallint, handle_time datetime);
    INSERT INTO litemall_order VALUES
        (11, '1', 101, 19.99, NULL, NULL, NULL, NULL, NULL, '2026-03-01 08:00', '2026-03-01 08:00', 'The Buyer'),
        (12, '2', 401, 19.99, '42001', '2026-03-01 08:01', NULL, NULL, NULL, '2026-03-01 08:00', '2026-03-01 09:00',
            ''),
        (13, '3', 103, 19.99, NULL, NULL, NULL, NULL, '2026-03-01 17:00', '2026-03-01 08:00', '2026-03-01 18:00', '');
    INSERT INTO litemall_aftersale VALUES (1, 12, 19.99, 4, '2026-03-01 08:30'), (2, 12, 5, 3, '2026-03-01 09:00')
"""

YUDAO = """
    CREATE TABLE trade_order (id bigint PRIMARY KEY, no varchar(32) NOT NULL, status int NOT NULL, cancel_type int,
        pay_price int NOT NULL, pay_order_id bigint, cancel_time datetime, create_time datetime NOT NULL,
        update_time datetime NOT NULL, receiver_name varchar(20) NOT NULL);
    CREATE TABLE pay_order (id bigint PRIMARY KEY, no varchar(64), status tinyint NOT NULL, price bigint NOT NULL,
        channel_code varchar(32), channel_order_no varchar(64), expire_time datetime NOT NULL, success_time datetime,
        update_time datetime NOT NULL);
    CREATE TABLE pay_order_extension (id bigint PRIMARY KEY, no varchar(64) NOT NULL, order_id bigint NOT NULL,
        channel_code varchar(32) NOT NULL);
    CREATE TABLE pay_refund (id bigint PRIMARY KEY, no varchar(64) NOT NULL, order_id bigint NOT NULL,
        status tinyint NOT NULL, refund_price bigint NOT NULL, success_time datetime, update_time datetime NOT NULL);
    INSERT INTO trade_order VALUES
        (11, '1', 0, NULL, 1999, 21, NULL, '2026-03-01 08:00', '2026-03-01 08:00', 'The Buyer'),
        (12, '2', 10, NULL, 1999, 22, NULL, '2026-03-01 08:00', '2026-03-01 08:01', ''),
        (13, '3', 40, 10, 1999, 23, '2026-03-01 17:00', '2026-03-01 08:00', '2026-03-01 17:00', '');
    INSERT INTO pay_order VALUES (21, NULL, 0, 1999, NULL, NULL, '2026-03-01 10:00', NULL, '2026-03-01 08:00'),
        (22, 'P3', 20, 1999, 'wx_lite', '42001', '2026-03-01 10:00', '2026-03-01 08:01', '2026-03-01 09:00'),
        (23, NULL, 30, 1999, NULL, NULL, '2026-03-01 10:00', NULL, '2026-03-01 10:00');
    INSERT INTO pay_order_extension VALUES
        (1, 'P1', 21, 'alipay_wap'), (2, 'P2', 21, 'wallet'), (3, 'P3', 22, 'wx_lite');
    INSERT INTO pay_refund VALUES (1, 'R1', 22, 10, 500, '2026-03-01 09:00', '2026-03-01 09:00'),
        (2, 'R2', 22, 0, 100, NULL, '2026-03-01 09:00')
"""

SHOPS = {
    "WooCommerce": WOOCOMMERCE,
    "Magento 2": MAGENTO,
    "macrozheng/mall": MALL,
    "litemall": LITEMALL,
    "yudao": YUDAO,
}
